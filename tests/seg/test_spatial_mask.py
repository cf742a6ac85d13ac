from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from mink_core.sparse.engines import select_engine
from mink_core.training.config import load_config
from mink_seg import Segmenter
from mink_seg.adaptation.discriminator import Discriminator, DiscriminatorInput
from mink_seg.adaptation.objective import StudentObjective
from mink_seg.adaptation.samples import AdaptationSample
from mink_seg.adaptation_config import AdaptationConfig
from mink_seg.config import SegmentationRunConfig
from mink_seg.labels.label_map import LabelMap
from mink_seg.models.spatial_mask import SpatialMask
from mink_seg.training.losses import compute_segmentation_loss

CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs/seg"
MASK_ONLY_CONFIG = {"teacher": False, "mixing": False, "anchor_weight": 0, "alignment_weight": 0}


def project_to_labeled_cells(network, scan):
    point_classes = LabelMap.load("semantickitti19").map_ids_to_classes(scan.labels)
    return network.project_points(scan.points).assign_labels(point_classes).cells


def create_student(network, engine, **config):
    return StudentObjective(network, Discriminator(network.class_count, engine), AdaptationConfig(**config), engine)


@pytest.mark.parametrize("kind", ["voxels", "range_image"])
def test_student_removes_masked_cells_and_backpropagates_to_mask(
    kind, engine_name, create_small_network, simulated_scans
):
    network = create_small_network(kind)
    engine = select_engine(engine_name, "cpu")
    student = create_student(network, engine, **MASK_ONLY_CONFIG)
    sources = [project_to_labeled_cells(network, scan) for scan in simulated_scans]
    head_outputs = []
    network.head.register_forward_hook(lambda module, inputs, output: head_outputs.append(output))
    metrics = student([AdaptationSample(source, sources[0]) for source in sources])
    source_logits = head_outputs[0]
    assert 0.2 < len(source_logits) / sum(len(source.keys) for source in sources) < 0.8

    kept_keys = student.discriminator_inputs[0].keys
    kept_cells = [source.select(np.isin(source.keys, keys)) for source, keys in zip(sources, kept_keys, strict=True)]
    expected_logits = network.compute_logits(kept_cells, engine)  # Training mode, so batch statistics are compared too.
    torch.testing.assert_close(source_logits, expected_logits, atol=1e-5, rtol=1e-5)
    labels = torch.from_numpy(np.concatenate([cells.labels for cells in kept_cells]))
    torch.testing.assert_close(metrics["source"], compute_segmentation_loss(expected_logits, labels))

    metrics["total"].backward()
    for layer in (student.mask.coordinates[0], student.mask.features[0], student.mask.fusion):
        assert layer.weight.grad.abs().max() > 1e-6


def test_network_logits_differ_between_zeroed_and_removed_voxels(create_small_network, simulated_scans):
    network = create_small_network().eval()
    engine = select_engine("builtin", "cpu")
    cells = project_to_labeled_cells(network, simulated_scans[0])
    keep_mask = np.arange(len(cells.keys)) % 2 == 0
    embeddings = network.embed_inputs(torch.from_numpy(cells.input_features)) * torch.from_numpy(keep_mask)[:, None]
    logits_after_zeroing = network.classify_embeddings([cells.keys], embeddings, engine)
    logits_after_removal = network.compute_logits([cells.select(keep_mask)], engine)
    assert not torch.allclose(logits_after_zeroing[keep_mask], logits_after_removal, atol=1e-5)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_segmentation_loss_backpropagates_to_mask_only_if_enabled(is_enabled, create_small_network, simulated_scans):
    network = create_small_network()
    engine = select_engine("builtin", "cpu")
    student = create_student(network, engine, segmentation_loss_reaches_mask=is_enabled, **MASK_ONLY_CONFIG)
    cells = project_to_labeled_cells(network, simulated_scans[0])
    student([AdaptationSample(cells, cells)])["source"].backward()
    assert (student.mask.fusion.weight.grad is not None) == is_enabled


def test_segmenter_labels_are_independent_of_mask(engine_name, create_small_network, simulated_scans, tmp_path):
    network = create_small_network(has_mask=True)
    with torch.no_grad():
        network.mask.fusion.bias.copy_(torch.tensor([-50.0, 50.0]))  # Drops every cell.
    network.save(tmp_path / "with_mask.safetensors")
    network.derive_network(network.config.classes).save(tmp_path / "without_mask.safetensors")
    with_mask = Segmenter.load(tmp_path / "with_mask.safetensors", "cpu", engine_name)
    without_mask = Segmenter.load(tmp_path / "without_mask.safetensors", "cpu", engine_name)
    points = simulated_scans[0].points
    assert np.nanmax(with_mask.predict_keep_probabilities(points)) < 1e-6
    assert without_mask.predict_keep_probabilities(points) is None
    np.testing.assert_array_equal(with_mask(points), without_mask(points))


def test_spatial_mask_has_published_parameter_count():
    assert sum(parameter.numel() for parameter in SpatialMask(32).parameters()) == 1442


def test_random_mask_keep_rate_defaults_to_cell_count_ratio(create_small_network, simulated_scans):
    network = create_small_network()
    student = create_student(network, select_engine("builtin", "cpu"), mask="random", teacher=False, mixing=False)
    source = project_to_labeled_cells(network, simulated_scans[0])
    target = source.select(np.arange(len(source.keys)) % 4 == 0)
    student([AdaptationSample(source, target)])
    assert len(student.discriminator_inputs[0].features) / len(source.keys) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("config_name", ["study/asm_paper.yaml", "gta_kitti_adapt_paper.yaml"])
def test_paper_configuration_has_gradients_of_algorithm_1(config_name, create_small_network, simulated_scans):
    config = load_config(SegmentationRunConfig, CONFIG_DIRECTORY / config_name).adapt
    network, engine = create_small_network("range_image"), select_engine("builtin", "cpu")
    discriminator = Discriminator(network.class_count, engine)
    student = StudentObjective(network, discriminator, config, engine)
    source, target = (project_to_labeled_cells(network, scan) for scan in simulated_scans)
    torch.manual_seed(1)
    metrics = student([AdaptationSample(source, target)])
    assert metrics.keys() == {"total", "source", "adversarial", "keep_rate"}

    def apply_branch(branch, image):
        linear, norm, _ = branch
        image = functional.conv2d(image, linear.weight[..., None, None], linear.bias)
        return functional.batch_norm(image, None, None, norm.weight, norm.bias, training=True).relu()

    def build_discriminator_input(cells, logits):
        geometry = map(torch.from_numpy, (cells.positions, cells.heights))
        return DiscriminatorInput.from_logits([cells.keys], logits, *geometry)

    # The reference treats the M cells as a (1, channels, M, 1) image.
    embeddings = network.embed_inputs(torch.from_numpy(source.input_features))
    coordinate_features = apply_branch(student.mask.coordinates, torch.from_numpy(source.positions).T[None, ..., None])
    features = apply_branch(student.mask.features, embeddings.T[None, ..., None])
    mask_logits = student.mask.fusion(torch.cat([coordinate_features, features], dim=1)[0, ..., 0].T)
    torch.manual_seed(1)
    masked_embeddings = embeddings * functional.gumbel_softmax(mask_logits, hard=True, dim=1)[:, :1]
    logits = network.classify_embeddings([source.keys], masked_embeddings, engine)
    target_input = build_discriminator_input(target, network.compute_logits([target], engine).detach())
    scores, _ = discriminator(build_discriminator_input(source, logits), target_input)
    expected_losses = {
        "source": compute_segmentation_loss(logits, torch.from_numpy(source.labels)),
        "adversarial": config.adversarial_weight * (scores - 1).square().mean(),
    }

    parameters = [student.mask.fusion.weight, student.mask.coordinates[0].weight, network.embedding[0].weight]
    for name, expected_loss in expected_losses.items():
        gradients = torch.autograd.grad(metrics[name], parameters, retain_graph=True)
        expected_gradients = torch.autograd.grad(expected_loss, parameters, retain_graph=True)
        for gradient, expected in zip(gradients, expected_gradients, strict=True):
            assert (gradient - expected).norm() < 0.01 * expected.norm()
