import numpy as np
import pytest
import rerun as rr

import burn_telemetry as bt
from burn_telemetry._capture.kinds.archetype import components
from tests.probes import Probe, notices

XYZ = np.arange(3000, dtype=np.float32).reshape(-1, 3)
SAMPLES = {
    "Points3D": rr.Points3D(XYZ, colors=[255, 0, 0], labels=["é"]),
    "Boxes3D": rr.Boxes3D(sizes=[[1, 2, 3]], class_ids=[4]),
    "LineStrips3D": rr.LineStrips3D([XYZ[:2], XYZ[:5]]),
    "Mesh3D": rr.Mesh3D(vertex_positions=XYZ[:3], triangle_indices=[0, 1, 2]),
    "Transform3D": rr.Transform3D(translation=[1, 2, 3]),
    "Pinhole": rr.Pinhole(focal_length=3, width=4, height=5),
    "SegmentationImage": rr.SegmentationImage(np.eye(4, dtype=np.uint8)),
    "DepthImage": rr.DepthImage(np.eye(4, dtype=np.float32), meter=1),
    "AnnotationContext": rr.AnnotationContext([(1, "cat", (1, 2, 3))]),
    "Tensor": rr.Tensor(np.ones((2, 3), np.float16)),
    "Clear": rr.Clear(recursive=False),
    "AnyValues": rr.AnyValues(height=[1.5]),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_an_archetype_comes_back_with_the_same_components(kind):
    with bt.Run(dir="run") as run:
        run.log({"scene": SAMPLES[kind]})
    stored = bt.load("run").last["scene"]
    expected = [
        (tag.component, tag.archetype, tag.component_type, batch.as_arrow_array())
        for batch in SAMPLES[kind].as_component_batches()
        for tag in [batch.component_descriptor()]
    ]
    assert (stored.kind, stored.static, components(stored)) == (kind, False, expected)


def test_it_is_captured_during_the_call_without_secrets():
    xyz = XYZ.copy()
    with bt.Run(dir="run", config={"api_key": "hunter2-hunter2"}) as run:
        run.log({"scene": [rr.Points3D(xyz), rr.TextLog("using hunter2-hunter2")]})
        xyz += 1
    positions, text = components(bt.load("run").last["scene"])
    assert (positions.array[0].as_py(), text.array.to_pylist()) == ([0, 1, 2], ["using ***"])


def test_other_destinations_pass_over_it_with_one_notice(caplog):
    probe = Probe()
    with bt.Run([probe], dir="run") as run:
        for _ in range(2):
            run.log({"scene": SAMPLES["Boxes3D"], "loss": 1.0})
    assert [type(record).__name__ for record in probe.records] == ["Scalars"] * 2
    assert len(notices(caplog)) == 1
