"""A long flight's frames, adjusted as they come, with ties that are made from the truth."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from edge.geo.fix import Locator
from edge.geo.view import Zone, carried, onto_ground
from edge.place import Lens
from edge.scene import Scene
from edge.sim.site import Site, Viewpoint
from edge.survey.map.layout import Layout
from edge.survey.map.snap import Snap
from edge.survey.map.store import Store

LENS, SHAPE_M, SHOTS = Lens((480.0, 480.0), (127.5, 95.5)), np.array([16, 12]), 30


def test_errors_do_not_grow_from_line_to_line_where_lines_barely_overlap(tmp_path):
    rng, site, zone = np.random.default_rng(0), Site(-36, 147), Zone.at(147, -36)
    scene = replace(Scene.from_arrays({"green": np.ones((192, 256))}), lens=LENS)
    places_m = np.array([(12 * i, 6 * (SHOTS - 1 - j if i % 2 else j)) for i, j in np.ndindex(12, SHOTS)])
    to_rays = np.linalg.inv(onto_ground(np.c_[places_m, np.tile([30, 0, 0, 0, 0, 0], (len(places_m), 1))]))

    def tie(number, _):
        for other in np.flatnonzero((np.abs(places_m[:number] - places_m[number]) < SHAPE_M).all(axis=1)):
            pair = places_m[[number, other]]
            shared_m = rng.uniform(pair.max(axis=0) - SHAPE_M / 2, pair.min(axis=0) + SHAPE_M / 2, (16, 2))
            rays = carried(to_rays[[number, other]], shared_m) + rng.normal(0, 0.02 / 480, (2, 16, 2))
            store.all("INSERT INTO ties VALUES (?, ?, ?, ?)", number, other, rays.tobytes(), 0.4 / 480)

    with closing(Store(tmp_path / "map.sqlite", writes=True)) as store, store.change():
        layout = Layout(store, zone)
        layout._tie = tie
        for number, place_m in enumerate(places_m):
            pose = replace(site.pose(Viewpoint(*place_m, 30)), position_error_m=0.05)
            fix = Locator().fix(replace(scene, pose=pose))[0]
            layout.add(Snap.of(str(number), fix, LENS, scene.valid), scene)
    assert np.abs(layout.stances[:, 2] - 30).max() < 0.1
