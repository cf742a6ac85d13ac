"""Check the installed MinkowskiEngine against a convolution with a known result."""

import MinkowskiEngine as ME
import torch


def check_convolution(device: str) -> None:
    """Convolve three adjacent voxels. With all weights and features 1, the output is the neighbor count plus 1."""
    coordinates = torch.tensor([[0, x, 0, 0] for x in (-1, 0, 1)], dtype=torch.int32, device=device)
    features = torch.ones(3, 1, device=device, requires_grad=True)
    convolution = ME.MinkowskiConvolution(1, 1, kernel_size=3, dimension=3).to(device)
    torch.nn.init.ones_(convolution.kernel)
    output = convolution(ME.SparseTensor(features, coordinates)).F
    output.sum().backward()
    expected = torch.tensor([[2.0], [3.0], [2.0]], device=device)
    torch.testing.assert_close((output, features.grad), (expected, expected))
    print(f"MinkowskiEngine {ME.__version__}: the convolution and its gradient are correct on {device}.")


if __name__ == "__main__":
    check_convolution("cpu")
    if ME.is_cuda_available() and torch.cuda.is_available():
        check_convolution("cuda")
    elif ME.is_cuda_available():
        print("The CUDA check was skipped: this is a CUDA build, but no GPU is visible.")
