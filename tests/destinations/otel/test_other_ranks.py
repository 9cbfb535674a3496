"""What only another rank logs goes out through rank 0, under that rank's number."""

import burn_telemetry as bt
from tests.delivery.ranks import as_rank


def test_a_point_has_the_rank_that_logged_it(rotel):
    first, last = as_rank(0, 2, [bt.OTel(endpoint=rotel.http_endpoint)]), as_rank(1, 2, [])
    for step in range(3):
        first.log({"speed": 1.0}, step)
        last.log({"speed": 2.0, "loss": step / 2}, step)
    last.close()
    first.close()
    own, other = (rotel.received(first.id, rank) for rank in range(2))
    assert own.readback().points == {"speed": [(0, 1.0), (1, 1.0), (2, 1.0)]}
    assert other.readback().points == {"loss": [(0, 0.0), (1, 0.5), (2, 1.0)]}
    assert other.resource["service.instance.id"] == own.resource["service.instance.id"] + "/rank1"
    assert (own.statuses(), other.statuses()) == (["running", "finished"], [])
