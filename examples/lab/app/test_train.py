from train import Optim, fit

from burn_telemetry.testing import capture


def test_the_loss_falls_and_is_logged():
    with capture() as history:
        loss = fit(Optim(lr=0.1), steps=10)
    curve = [point.value for point in history.series("train/loss")]
    assert len(curve) == 10
    assert curve == sorted(curve, reverse=True)
    assert history.last["val/loss"] == loss
