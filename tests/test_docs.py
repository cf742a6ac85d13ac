"""Runs the commands and snippets of the Markdown pages on small simulated scans, and checks their links and paths."""

import re
import runpy
import shlex
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from pypcd4 import PointCloud
from rosbags.rosbag1 import Writer
from rosbags.typesys import Stores, get_typestore
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from mink_core.simulation import SimulatorConfig, simulate_sequence
from mink_flow.cli.main import app as flow_app
from mink_seg.cli.main import app as seg_app

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
APPS = {"mink-flow": flow_app, "mink-seg": seg_app}
TOOL_COMMANDS = {"train": "train", "adapt": "adapt", "eval": "eval", "predict": "predict", "visualize": "view"}
REPOSITORY_PATH_PATTERN = re.compile(
    r"(?<![\w/.-])(?:benchmarks|configs/(?:flow|seg)|docker|docs|mink_core|mink_flow|mink_seg|tests|tools|\.ci)/[\w./*-]*"
)

# Commands that need a download or a placeholder's value, directly or through the weights of an earlier command.
DOWNLOAD_PATTERN = re.compile(r"\bFILE\b|semantickitti|synlidar|configs/seg/(default|study)")
# Snippets that need a download, or a class that the reader writes.
INCOMPLETE_SNIPPET_PATTERN = re.compile(r'root="~/data|MyTask')

SMALL_SENSOR = {"sensor": "hdl32", "columns": [256, 256], "max_range": [30, 30], "rate_hz": [10, 10], "scene": "city"}
SMALL_SIMULATOR = f"{{kind: simulator, count: 1, simulator: {SMALL_SENSOR | {'sensor_frame': True}}}}"


@cache
def parse_page(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def get_code_blocks(page, language):
    return [token.content for token in parse_page(page) if token.type == "fence" and token.info == language]


def get_link_targets(page):
    children = [child for token in parse_page(page) for child in token.children or ()]
    return [child.attrs.get("href") or child.attrs["src"] for child in children if child.type in ("link_open", "image")]


def get_anchors(page):
    """Return GitHub's anchor of each heading."""
    tokens = parse_page(page)
    titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def get_commands(page):
    """Return the page's `mink-flow` and `mink-seg` commands as argument lists, with `tools/` scripts translated."""
    commands = []
    for block in get_code_blocks(page, "sh"):
        for command in re.split(r"\n|&&", block.replace("\\\n", " ").replace(".venv/bin/", "")):
            command = re.sub(
                r"^python tools/(\w+)_(flow|seg)\.py",
                lambda match: f"mink-{match[2]} {TOOL_COMMANDS[match[1]]}",
                command,
            )
            arguments = shlex.split(command, comments=True)
            if arguments and arguments[0] in APPS and not DOWNLOAD_PATTERN.search(command):
                commands.append(arguments)
    return commands


def get_snippets(page):
    return [block for block in get_code_blocks(page, "python") if not INCOMPLETE_SNIPPET_PATTERN.search(block)]


def shorten_command(arguments):
    """Return the command with one training step on one small scan, and with an image in place of the window."""
    program, command = arguments[:2]
    arguments = [argument for argument in arguments if argument != "--show"]
    if command == "view" and "--save" not in arguments:
        arguments += ["--save", "window.png", "--overwrite"]
    if "--resume" in arguments or "--cfg" not in arguments:
        return arguments
    config = arguments[arguments.index("--cfg") + 1]
    if command in ("train", "adapt"):
        arguments += ["train.steps=1", "train.batch_size=1", f"data.0.dataset={SMALL_SIMULATOR}"]
    if command == "adapt" and not any(argument.startswith("target.") for argument in arguments):
        arguments.append(f"target={SMALL_SIMULATOR}")
    if program == "mink-seg" and "quickstart" in config:
        arguments.append(f"validation.dataset={SMALL_SIMULATOR}")
    elif command != "adapt":
        arguments.append(f"validation={SMALL_SIMULATOR}")
    return arguments


def run_command(arguments):
    program, *arguments = shorten_command(arguments)
    outcome = CliRunner().invoke(APPS[program], arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, f"{program} {shlex.join(arguments)}\n{outcome.output}"


def write_bag(path, scans):
    """Write a ROS 1 bag with the topics /ouster/points and /odom."""
    typestore = get_typestore(Stores.ROS1_NOETIC)

    def create_message(name, *values):
        package, type_name = name.split("/")
        return typestore.types[f"{package}/msg/{type_name}"](*values)

    fields = [create_message("sensor_msgs/PointField", name, 4 * index, 7, 1) for index, name in enumerate("xyz")]
    with Writer(path) as writer:
        cloud_topic = writer.add_connection("/ouster/points", "sensor_msgs/msg/PointCloud2", typestore=typestore)
        pose_topic = writer.add_connection("/odom", "geometry_msgs/msg/PoseStamped", typestore=typestore)
        for index, scan in enumerate(scans):
            stamp = create_message("builtin_interfaces/Time", 1_700_000_000, index * 100_000_000)
            cloud_header, pose_header = (create_message("std_msgs/Header", index, stamp, f) for f in ("lidar", "odom"))
            data = np.frombuffer(scan.points.astype("<f4").tobytes(), np.uint8)
            layout = (1, len(scan.points), fields, False, 12, len(data))
            cloud = create_message("sensor_msgs/PointCloud2", cloud_header, *layout, data, True)
            position = create_message("geometry_msgs/Point", *scan.pose[:3, 3])
            orientation = create_message("geometry_msgs/Quaternion", *Rotation.from_matrix(scan.pose[:3, :3]).as_quat())
            pose = create_message("geometry_msgs/Pose", position, orientation)
            stamped_pose = create_message("geometry_msgs/PoseStamped", pose_header, pose)
            for topic, message in ((cloud_topic, cloud), (pose_topic, stamped_pose)):
                writer.write(topic, stamp.sec * 10**9 + stamp.nanosec, typestore.serialize_ros1(message, topic.msgtype))


@pytest.fixture(scope="module")
def scans():
    pairs = list(simulate_sequence(0, 2, SimulatorConfig(**SMALL_SENSOR, sensor_frame=True)))
    return [pairs[0].source, *(pair.target for pair in pairs)]


@pytest.fixture
def example_directory(scans, tmp_path, monkeypatch):
    """Change to a directory that contains the input files that the pages name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    Path("drive/labels").mkdir(parents=True)
    for index, scan in enumerate(scans):
        np.pad(scan.points, ((0, 0), (0, 1))).astype("<f4").tofile(f"drive/{index:06d}.bin")
        scan.labels.astype("<u4").tofile(f"drive/labels/{index:06d}.label")
    np.savetxt("drive/poses.txt", [scan.pose[:3].ravel() for scan in scans])
    for name in ("scans", "my_scans"):
        shutil.copytree("drive", name, ignore=shutil.ignore_patterns("labels", "poses.txt"))
    for name, scan in zip(("first.pcd", "second.pcd"), scans, strict=False):
        PointCloud.from_xyz_points(scan.points).save(name)
    write_bag(Path("drive.bag"), scans)
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    broken_links = []
    for link in get_link_targets(page):
        if "://" not in link:
            relative_path, _, anchor = link.partition("#")
            path = (ROOT / page).parent / relative_path if relative_path else ROOT / page
            if not path.exists() or (anchor and anchor not in get_anchors(path)):
                broken_links.append(link)
    assert not broken_links


@pytest.mark.parametrize("page", [page for page in PAGES if page != "CHANGELOG.md"])
def test_mentioned_repository_paths_exist(page):
    """The changelog is exempt, because it names removed files."""
    paths = REPOSITORY_PATH_PATTERN.findall((ROOT / page).read_text(encoding="utf-8"))
    assert not [path for path in paths if not any(ROOT.glob(path.rstrip("./")))]


def test_readme_links_to_every_page():
    assert {link.partition("#")[0] for link in get_link_targets("README.md")} >= set(PAGES) - {"README.md"}


@pytest.mark.parametrize(
    "script", [path.name for task in ("flow", "seg") for path in sorted(ROOT.glob(f"tools/*_{task}.py"))]
)
def test_tool_script_invokes_equivalent_command(script, monkeypatch):
    tool, package = Path(script).stem.split("_")
    calls = []
    monkeypatch.setattr(f"mink_{package}.cli.main.app", calls.append)
    monkeypatch.setattr("sys.argv", [script, "--help"])
    runpy.run_path(str(ROOT / "tools" / script), run_name="__main__")
    assert calls == [[TOOL_COMMANDS[tool], "--help"]]


@pytest.mark.parametrize("page", [page for page in PAGES if get_commands(page)])
def test_documented_commands_succeed(page, example_directory):
    if page == "docs/viewer.md":  # It displays the outputs of commands on other pages.
        run_command(["mink-flow", "predict", "drive", "--out", "results"])
        run_command(["mink-seg", "predict", "drive", "--out", "segmentation"])
        run_command(["mink-flow", "train", "--cfg", "configs/flow/quickstart.yaml"])
    for arguments in get_commands(page):
        if page == "docs/input.md":  # Its commands are alternatives with the same output directory.
            shutil.rmtree("results", ignore_errors=True)
        run_command(arguments)


@pytest.mark.parametrize("page", [page for page in PAGES if get_snippets(page)])
def test_documented_snippets_run(page, scans, example_directory):
    points = [scan.points for scan in scans]
    variables = {"source": points[0], "target": points[1], "points": points[0], "scans": points}
    for snippet in get_snippets(page):
        exec(compile(snippet, page, "exec"), variables)


@pytest.mark.parametrize("page", [page for page in PAGES if get_snippets(page) != get_code_blocks(page, "python")])
def test_imports_of_incomplete_snippets_resolve(page):
    statements = re.findall(r"(?m)^(?:from|import) .*", "".join(get_code_blocks(page, "python")))
    assert statements
    exec("\n".join(statements), {})
