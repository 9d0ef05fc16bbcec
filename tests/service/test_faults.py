"""Daemons as real processes, killed, cut off and starved of disk. No stored frame is lost or doubled."""

import itertools
import json
import random
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import grpc
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from edge.errors import MachineError
from edge.service.client import Client
from edge.service.v1 import swath_pb2 as pb
from edge.service.v1.swath_pb2_grpc import SwathStub
from edge.survey.frames import Wanted
from tests.service import kit

SHAPE = (160, 200)


def assert_each_once(outcomes, count, shape=SHAPE):
    assert [(o.sequence, o.frame_id) for o in outcomes] == [(i + 1, str(i)) for i in range(count)]
    for seed, outcome in enumerate(outcomes):
        np.testing.assert_array_equal(outcome.result.classes, kit.classes(kit.bands(seed, shape)))


def test_kills_at_random_moments_lose_and_double_nothing(tmp_path):
    moments, landed, acknowledged, seen = random.Random(1), threading.Event(), [], []

    def fly():
        for seed in itertools.takewhile(lambda _: not landed.is_set(), itertools.count()):
            client.send(kit.frame(seed, shape=SHAPE))
            acknowledged.append(seed)
            kit.eventually(lambda: len(acknowledged) - len(seen) < 8 or landed.is_set(), 120)

    with ThreadPoolExecutor() as threads, kit.Link() as link, Client(link.address, connect_s=60) as client:
        flying = threads.submit(fly)
        watching = threads.submit(lambda: [seen.append(outcome) for outcome in client.results()])
        for _ in range(3):
            with kit.Daemon(tmp_path / "data", "--no-page") as daemon:
                link.target, before = daemon.address, len(acknowledged)
                kit.eventually(lambda before=before: len(acknowledged) > before)
                time.sleep(moments.uniform(0.01, 0.15))
        landed.set()
        with kit.Daemon(tmp_path / "data", "--no-page") as daemon:
            link.target = daemon.address
            flying.result()
            kit.eventually(lambda: len(seen) >= len(acknowledged) or watching.done())
            assert dict(client.status().flights[0].frames) == {"done": len(acknowledged)}
    assert_each_once(seen, len(acknowledged))


def test_a_link_cut_in_mid_frame_loses_and_doubles_nothing(tmp_path):
    moments = random.Random(2)
    with (
        kit.Daemon(tmp_path / "data", "--no-page") as daemon,
        kit.Link(daemon.address) as link,
        ThreadPoolExecutor() as threads,
    ):
        with Client(link.address) as client:
            watching = threads.submit(kit.first, 8, client.results())
            for seed in range(8):
                # The last cuts fall about where the frame ends, between its storing and its receipt.
                link.cut_after_bytes = moments.randrange(250_000) if seed < 4 else 256_000 + 50 * seed
                client.send(kit.frame(seed, shape=SHAPE))
            assert_each_once(watching.result(30), 8)
            assert client.status().last_sequence == 8
        assert link.cuts >= 4


def test_a_stalled_subscriber_holds_up_neither_others_nor_a_clean_stop(tmp_path):
    shape, wanted = (600, 800), Wanted(("NDVI", "DVI"), index_rasters=True)
    with (
        kit.Daemon(tmp_path / "data", "--no-page", "--metrics-port", "0") as daemon,
        grpc.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]) as channel,
        Client(daemon.address) as client,
    ):
        stalled = SwathStub(channel).Subscribe(pb.SubscribeRequest())
        stalled.initial_metadata()
        for seed in range(6):
            client.send(kit.frame(seed, shape=shape, wanted=wanted))
        client.send(kit.frame(0, shape=shape, wanted=wanted))
        assert_each_once(kit.first(6, client.results()), 6, shape)

        def metrics():
            page = build_opener(ProxyHandler({})).open(
                f"http://127.0.0.1:{daemon.facts['metrics_port']}/metrics"
            )
            families = text_string_to_metric_families(page.read().decode())
            return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

        expected = {
            ("swath_frames_total", "stored"): 6,
            ("swath_frames_total", "duplicate"): 1,
            ("swath_results_total", "done"): 6,
            ("swath_subscribers",): 1,
            ("swath_ready",): 1,
        }
        kit.eventually(lambda: expected.items() <= metrics().items())
        daemon.process.terminate()
        daemon.process.join(20)
        assert daemon.process.exitcode == 0
    events = [json.loads(line)["event"] for line in daemon.log.read_text().splitlines()]
    assert events == ["ready", *["done"] * 6, "stopped"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit a running process")
def test_a_disk_that_takes_no_more_refuses_frames_and_holds_results_back(tmp_path):
    def limit_files_to(size_bytes):
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size_bytes or hard, hard))

    shape, wanted = (400, 400), Wanted(("NDVI", "DVI", "SRI"), index_rasters=True)
    with kit.Daemon(tmp_path / "data", "--no-page") as daemon, Client(daemon.address) as client:
        limit_files_to(500_000)  # less than the frame
        with pytest.raises(MachineError, match="cannot keep its record"):
            client.send(kit.frame(0, shape=shape, wanted=wanted))
        assert not client.status().flights

        limit_files_to(1_500_000)  # more than the frame, less than the result
        assert not client.send(kit.frame(0, shape=shape, wanted=wanted)).duplicate
        kit.eventually(lambda: client.status().problems)
        assert client.status().waiting == 1

        limit_files_to(None)
        client.send(kit.frame(1, shape=shape))
        assert_each_once(kit.first(2, client.results()), 2, shape)
        assert not client.status().problems
