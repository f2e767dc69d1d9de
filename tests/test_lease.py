"""The object stores' lock, on tensorstore's driver for local files."""

import time

import pytest

from ifr_jax.errors import UserError
from ifr_jax.runs.lease import Lease


def test_a_held_lease_is_refused_and_a_returned_one_is_free(tmp_path):
    folder = tmp_path.as_uri()
    with Lease(folder, 0.6), pytest.raises(UserError, match=r"^another job"), Lease(folder, 30):
        pass
    assert not list(tmp_path.iterdir())


def test_a_dead_jobs_lease_lapses(tmp_path):
    (tmp_path / ".lease").write_text("no longer renewed")
    with Lease(tmp_path.as_uri(), 0.2):
        assert (tmp_path / ".lease").read_bytes() != b"no longer renewed"


def test_a_job_that_lost_its_lease_may_not_write(tmp_path):
    with Lease(tmp_path.as_uri(), 0.2) as lease:
        (tmp_path / ".lease").write_text("the next job's")
        time.sleep(0.3)
        with pytest.raises(UserError, match="another job"):
            lease.confirm()
    assert (tmp_path / ".lease").read_text() == "the next job's"


def test_a_renewal_whose_answer_was_lost_keeps_the_lease(tmp_path):
    with Lease(tmp_path.as_uri(), 0.2) as lease:
        (tmp_path / ".lease").write_bytes(unanswered := (tmp_path / ".lease").read_bytes() + b"renewed")
        time.sleep(0.3)
        lease.confirm()
        assert (tmp_path / ".lease").read_bytes() != unanswered
