"""Rewrite mink_flow/kernel_signatures.jsonl: the CPU kernels of flow inference, in the order of their first use."""

from typing import Any
from unittest.mock import patch


def record_signatures() -> list[str]:
    from mink_core.kernels import cpu
    from mink_core.kernels.precompile import encode_signature
    from mink_core.simulation import SimulatorConfig, simulate_pair
    from mink_flow import FlowEstimator

    pair = simulate_pair(3, SimulatorConfig(sensor="hdl32", scene="city", columns=(400, 400), rate_hz=(10, 10)))
    estimator, compile_kernel, signatures = FlowEstimator.load(device="cpu", engine="builtin"), cpu.compile_kernel, []

    def record(*signature: Any) -> Any:
        signatures.append(encode_signature(*signature))
        return compile_kernel(*signature)

    with patch.object(cpu, "compile_kernel", record):
        list(estimator.stream([pair.source.points, pair.target.points]))
    return list(dict.fromkeys(signatures))


def write_signatures() -> None:
    from mink_flow.pipeline import KERNEL_SIGNATURE_FILE

    KERNEL_SIGNATURE_FILE.write_text("".join(f"{signature}\n" for signature in record_signatures()))


if __name__ == "__main__":
    import typer

    typer.run(write_signatures)
