import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

CENTRES_NM = [475, 560, 668, 717, 842]


def cube_of(field, wavelengths_nm, counts=True):
    """A cube of noise, but for the bands that lie nearest to a RedEdge's five."""
    noise = np.random.default_rng(0).integers(100, 20_000, (len(wavelengths_nm), *field.shape), np.uint16)
    nearest = np.abs(np.subtract.outer(CENTRES_NM, wavelengths_nm)).argmin(axis=1)
    noise[nearest] = field.stack(nodata=0, counts=True)
    return noise if counts else noise / np.float32(32768)


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize("dtype", ["<u2", ">i2"])
def test_a_five_band_model_runs_on_a_cube(dtype, interleave, field, run, reference, tmp_path):
    wavelengths_nm = np.linspace(400, 1000, 60).round(2)
    header = field.write_cube(
        tmp_path / "cube.raw",
        cube_of(field, wavelengths_nm).astype(dtype),
        interleave,
        wavelength=wavelengths_nm,
        wavelength_units="Nanometers",
        reflectance_scale_factor=32768,
        data_ignore_value=0,
        header_offset=128,
    )
    run(header, "--tile-size", 70).assert_same(reference)


@pytest.mark.parametrize(("units", "factor"), [("Micrometers", 1e-3), ("Unknown", 1e-3), (None, 1)])
def test_wavelengths_in_any_unit_on_one_long_line(units, factor, field, indices, tmp_path):
    wavelengths_nm = np.linspace(400.3, 900, 700)
    fields = {"wavelength": wavelengths_nm * factor, "wavelength_units": units, "data_ignore_value": 0}
    names = [f"Band {number}" for number in range(700)]
    field.write_cube(tmp_path / "cube", cube_of(field, wavelengths_nm, False), band_names=names, **fields)
    assert_array_equal(indices(tmp_path / "cube", "EVI")[0], field.evi)


def test_a_header_as_windows_and_people_save_it(field, indices, tmp_path):
    header = field.write_cube(tmp_path / "CUBE.DAT", field.stack(), "bip", wavelength=CENTRES_NM)
    text = (
        header.read_text()
        .upper()
        .replace("560, ", "560,\n; a comment, with = in it\n  ")
        .replace(" = ", "\t=")
    )
    header.with_name("CUBE.DAT.HDR").write_bytes(text.replace("\n", " \r\n").encode("utf-8-sig") + b"; \xb5m")
    header.unlink()
    assert_array_equal(indices(tmp_path / "CUBE.DAT", "EVI")[0], field.evi)


def test_a_bad_band_is_passed_over(field, indices, tmp_path):
    red, nir = field.stack(["red", "nir"])
    pixels = np.array([red, nir * 0.9, nir])
    header = field.write_cube(tmp_path / "cube.dat", pixels, wavelength=[665, 668, 842], bbl=[1, 0, 1])
    assert_array_equal(indices(header, "NDVI")[0], field.ndvi)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"lines": 91}, "cut short"),
        ({"samples": 100}, "does not fit its header"),
        ({"samples": None}, "`samples` as a whole number"),
        ({"data_type": 6}, "`data type` 6"),
        ({"wavelength": [668, 700, 842]}, "3 values of `wavelength`, not 2"),
        ({"wavelength": ["668,5", "842,5"]}, "decimals take a point"),
        ({"reflectance_scale_factor": "10,000"}, "`reflectance scale factor`"),
        ({"reflectance_scale_factor": 0}, "`reflectance scale factor`"),
        ({"map_info": "{UTM, 1, 1, 5000"}, "brace of `map info`"),
        ({"data_gain_values": [1, "inf"]}, "band 2 a gain of inf"),
        ({"wavelength": None}, "--bands"),
        ({"reflectance_scale_factor": None}, "--scale"),
        ({"reflectance_scale_factor": 1}, "cannot be reflectance"),
    ],
    ids=str,
)
def test_a_faulty_header_is_named(fields, words, field, refusal, tmp_path):
    fields = {"wavelength": [668, 842], "reflectance_scale_factor": 32768} | fields
    header = field.write_cube(tmp_path / "cube.img", field.stack(["red", "nir"], 0, counts=True), **fields)
    assert words in refusal(header, "DVI")


def test_a_header_alone_is_refused(field, refusal, tmp_path):
    header = field.write_cube(tmp_path / "cube.raw", field.stack())
    (tmp_path / "cube.raw").unlink()
    assert "no data file" in refusal(header, "NDVI")


def test_the_studys_model_of_448_min_max_bands(field, run, tmp_path):
    from xgboost import XGBClassifier

    from export.build import export

    wavelengths_nm = np.linspace(400, 1000, 448).round(2)
    counts = cube_of(field, wavelengths_nm)[:, 60:80, :24]
    light = counts / np.float32(32768)
    low, high = light.min(axis=(1, 2)), light.max(axis=(1, 2))
    padded = np.pad((light.transpose(1, 2, 0) - low) / (high - low), [(1, 1), (1, 1), (0, 0)], "edge")
    table = np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 448)).reshape(-1, 9 * 448)
    labels = field.growth[60:80, :24].ravel() > 0.5
    trainer = XGBClassifier(n_estimators=3, max_depth=3, max_bin=16, n_jobs=1).fit(table, labels)
    spec = {
        "name": "cube",
        "classes": ["other", "lovegrass"],
        "features": wavelengths_nm.tolist(),
        "normalise": {"min": low.tolist(), "max": high.tolist()},
        "window": 3,
    }
    export(trainer, spec, tmp_path / "cube.swath")
    header = field.write_cube(
        tmp_path / "cube.raw", counts, wavelength=wavelengths_nm, reflectance_scale_factor=32768
    )
    output = run(header, "--tile-size", 13, model=tmp_path / "cube.swath")
    assert_array_equal(output.raster().ravel(), trainer.predict(table))
    assert_allclose(output.raster("confidence").ravel(), trainer.predict_proba(table).max(axis=1), atol=1e-5)


def test_a_real_cube_of_raw_counts(real_data, indices, run):
    header = real_data / "envi" / "corn-kernel-hyperspectral.hdr"
    wavelengths_nm = np.array(header.read_text().split("{")[1].strip("}\n").split(","), float)
    cube = np.fromfile(header.with_suffix(".raw"), "<u2").reshape(31, 580, 43).astype(np.float32)
    red, nir = (cube[:, np.abs(wavelengths_nm - centre).argmin()] for centre in (668, 842))
    assert_array_equal(indices(header, "NDVI")[0], (nir - red) / (nir + red))
    assert run(header, model="vegetation").summary["area_m2"] is None
