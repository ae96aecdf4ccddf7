import gzip
import pickle
import shutil
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import md5
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Barrier, Thread

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets

from fedro_flwr._util.files import cache_folder
from fedro_flwr.data.images import catalogue
from fedro_flwr.data.images.cache import cached
from fedro_flwr.errors import UsageError

RNG = np.random.default_rng(0)
COLOUR, GREY = (
    RNG.integers(256, size=(12, 32, 32, 3), dtype="u1"),
    RNG.integers(256, size=(12, 28, 28), dtype="u1"),
)
LABELS = np.arange(12, dtype="u1") % 3


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEDRO_CACHE", str(tmp_path_factory.mktemp("cache")))


def write_cifar(folder, binary=False):
    folder.mkdir(parents=True)
    names = [*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"]
    planes = COLOUR.transpose(0, 3, 1, 2).reshape(6, 2, 3072)
    for name, x, y in zip(names, planes, LABELS.reshape(6, 2), strict=True):
        if binary:
            (folder / f"{name}.bin").write_bytes(np.column_stack([y, x]).tobytes())
        else:
            (folder / name).write_bytes(pickle.dumps({"data": x, "labels": y.tolist()}, protocol=2))
    return folder


def write_idx(folder, suffix="", images=GREY):
    folder.mkdir(parents=True)
    for split, part in (("train", slice(10)), ("t10k", slice(10, 12))):
        for kind, a in (("images-idx3", images[part]), ("labels-idx1", LABELS[part])):
            data = bytes([0, 0, 8, a.ndim]) + np.array(a.shape, ">u4").tobytes() + a.tobytes()
            (folder / f"{split}-{kind}-ubyte{suffix}").write_bytes(
                gzip.compress(data) if suffix else data
            )
    return folder


def write_images(root, names, images=COLOUR):
    for name, image in zip(names, images, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / name)
    return root


def archive(folder, base, kind="gztar"):
    path = Path(shutil.make_archive(base, kind, folder.parent, folder.name))
    shutil.rmtree(folder)
    return path


def train_x(images):
    return images.x[~images.test]


def assert_holds(images, x):
    assert np.array_equal(images.x, x)
    assert (images.y[~images.test].tolist(), images.y[images.test].tolist()) == (
        LABELS[:10].tolist(),
        LABELS[10:].tolist(),
    )


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("form", ["folder", "above the folder", "archive", "above the archive"])
def test_cifar10_as_it_is_published(tmp_path, form, binary):
    root = write_cifar(tmp_path / f"cifar-10-batches-{'bin' if binary else 'py'}", binary)
    if "archive" in form:
        root = archive(root, tmp_path / f"cifar-10-{'binary' if binary else 'python'}")
    assert_holds(catalogue.cifar10(tmp_path if "above" in form else root), COLOUR)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files_are_found_among_other_data_sets(tmp_path, suffix):
    write_idx(tmp_path / "MNIST/raw", suffix)
    with pytest.raises(UsageError, match="none of FashionMNIST's"):
        catalogue.fashion_mnist(tmp_path)
    raw = write_idx(tmp_path / "FashionMNIST/raw", suffix, 255 - GREY)
    assert_holds(catalogue.mnist(tmp_path), GREY[..., None])
    assert_holds(catalogue.fashion_mnist(tmp_path), 255 - GREY[..., None])
    assert_holds(catalogue.fashion_mnist(raw), 255 - GREY[..., None])


@pytest.mark.parametrize("kind", [None, "zip", "xztar"])
def test_cifar10_as_one_folder_per_class(tmp_path, kind):
    root = write_images(tmp_path / "copy", ["train/cat/1.png", "train/dog/1.png", "test/dog/1.png"])
    images = catalogue.cifar10(archive(root, tmp_path / "a", kind) if kind else root)
    assert (images.classes, images.y[images.test].tolist()) == (("cat", "dog"), [1])
    assert np.array_equal(train_x(images), COLOUR[:2])


def test_a_users_untidy_folder(tmp_path):
    write_images(
        tmp_path,
        [f"{c}/{k}.{e}" for c in ("cats", "dögs") for k, e in enumerate(["JPG", "png", "Jpeg"])],
    )
    write_images(
        tmp_path, ["cats/grey.PNG", "dögs/more/small.bmp", "cover.png", ".cache/x.png"], GREY
    )
    Image.fromarray(np.full((40, 50), 0x8000, "u2")).save(tmp_path / "cats/zz.png")
    for stray in (
        ".DS_Store",
        "cats/.DS_Store",
        "cats/._0.JPG",
        "dögs/notes.txt",
        "dögs/Thumbs.db",
    ):
        (tmp_path / stray).write_bytes(b"junk")
    images = catalogue.folder(tmp_path, size=16)
    x = images.x
    assert (images.classes, x.shape, images.y[images.test].tolist()) == (
        ("cats", "dögs"),
        (9, 16, 16, 3),
        [0, 1],
    )
    assert any((image == 128).all() for image in x)


def test_changed_images_are_decoded_again(tmp_path):
    names = ["a/1.bmp", "a/2.bmp", "b/1.bmp", "b/2.bmp"]
    before = train_x(catalogue.folder(write_images(tmp_path, names)))
    assert np.array_equal(
        train_x(catalogue.folder(write_images(tmp_path, names, 255 - COLOUR))), 255 - before
    )


def test_faults_in_a_folder_are_named(tmp_path):
    with pytest.raises(UsageError, match="one folder per class"):
        catalogue.folder(write_images(tmp_path, ["a/1.png"]))
    (write_images(tmp_path, ["b/1.png"]) / "b/2.png").write_bytes(b"\x89PNG")
    with pytest.raises(UsageError, match=r"b/2\.png is not a readable image"):
        catalogue.folder(tmp_path)


def test_truncated_and_incomplete_copies_say_what_to_do(tmp_path):
    file = archive(write_cifar(tmp_path / "batches"), tmp_path / "cifar")
    file.write_bytes(file.read_bytes()[:20_000])
    with pytest.raises(UsageError, match=r"truncated.*data\.root="):
        catalogue.cifar10(file)
    file = write_idx(tmp_path / "idx") / "train-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(UsageError, match=r"train-images.*truncated"):
        catalogue.mnist(file.parent)
    file.unlink()
    with pytest.raises(UsageError, match="lacks train-images"):
        catalogue.mnist(file.parent)
    assert not list(cache_folder().glob("*.safetensors"))


def test_a_cifar_batch_cannot_run_code(tmp_path):
    root = write_cifar(tmp_path / "batches")
    (root / "test_batch").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    with pytest.raises(UsageError, match="has no place"):
        catalogue.cifar10(root)
    assert not (tmp_path / "ran").exists()


def test_torchvision_downloads_when_there_is_no_root(tmp_path, monkeypatch):
    files = write_idx(tmp_path / "mirror", ".gz")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=files)
    ) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
        sums = [(file.name, md5(file.read_bytes()).hexdigest()) for file in files.iterdir()]
        monkeypatch.setattr(datasets.MNIST, "resources", sums)
        try:
            assert_holds(catalogue.mnist(None), GREY[..., None])
        finally:
            server.shutdown()


def test_a_failed_download_points_to_a_local_copy(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            datasets.CIFAR10, "url", f"https://127.0.0.1:{deaf.getsockname()[1]}/a.tgz"
        )
        with pytest.raises(UsageError, match=r"could not download CIFAR10.*data\.root=PATH"):
            catalogue.cifar10(None)
    assert ssl._create_default_https_context().verify_mode == ssl.CERT_REQUIRED


def test_four_cells_on_an_empty_cache_decode_once_and_a_damaged_entry_is_made_again():
    calls, start = [], Barrier(4)

    def decode():
        calls.append(1)
        return catalogue.digits(None)

    def cell(_):
        start.wait()
        return len(train_x(cached("key", decode)))

    with ThreadPoolExecutor(4) as pool:
        assert (list(pool.map(cell, range(4))), len(calls)) == ([1433] * 4, 1)
    next(cache_folder().glob("*.safetensors")).write_bytes(b"junk")
    assert (len(train_x(cached("key", decode))), len(calls)) == (1433, 2)


def two_splits(train, test):
    return [f"{top}/{c}/{k}.png" for top in (train, test) for c in ("cat", "dog") for k in (1, 2)]


@pytest.mark.parametrize(
    "tops", [("training_set", "test_set"), ("seg_train/seg_train", "Seg_Val/Seg_Val")]
)
def test_splits_are_found_from_the_trees_shape(tmp_path, tops):
    images = catalogue.folder(write_images(tmp_path, two_splits(*tops)))
    assert images.classes == ("cat", "dog")
    assert np.array_equal(images.x[images.test], COLOUR[4:8])


def test_folders_that_may_be_splits_or_classes_get_a_question(tmp_path):
    with pytest.raises(UsageError, match=r"are a, b classes.*data\.splits"):
        catalogue.folder(write_images(tmp_path, two_splits("a", "b")))
    assert catalogue.folder(tmp_path, splits=[]).classes == ("a", "b")
    swapped = catalogue.folder(tmp_path, splits=["b", "a"])
    assert np.array_equal(swapped.x[swapped.test], COLOUR[:4])


def test_a_train_may_be_a_class(tmp_path):
    names = [f"{c}/{k}.png" for c in ("bus", "train") for k in (1, 2)]
    assert catalogue.folder(write_images(tmp_path, names)).classes == ("bus", "train")


STROKES = RNG.random((4, 32, 32)) < 0.2
ALPHA = STROKES[..., None] * np.array([0, 0, 0, 255], "u1")


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (ALPHA, "png"),
        (ALPHA | np.array([255, 255, 255, 0], "u1"), "png"),
        (STROKES.astype("f4"), "tif"),
        (STROKES * np.uint16(255), "png"),
        (STROKES * np.uint16(4095), "png"),
        (STROKES * np.int32(3000) - 1000, "tif"),
    ],
    ids=["black ink", "white ink", "floats", "8 of 16 bits", "12 of 16 bits", "signed"],
)
def test_the_picture_survives(tmp_path, pixels, suffix):
    write_images(tmp_path, [f"{t}/{c}/1.{suffix}" for t in ("train", "test") for c in "ab"], pixels)
    x = train_x(catalogue.folder(tmp_path))[..., 0].astype(int)
    assert np.ptp(x[STROKES[:2]]) == np.ptp(x[~STROKES[:2]]) == 0
    assert np.ptp(x) > 180


def test_whatever_pillow_reads_counts_and_the_rest_is_counted_aloud(tmp_path):
    write_images(tmp_path, ["a/1.jfif", "a/2.jfif", "b/1.tga", "b/2.pcx", "cover.png"])
    (tmp_path / "b/3.heic").write_bytes(b"junk")
    images = catalogue.folder(tmp_path)
    assert (images.classes, len(images.y[~images.test])) == (("a", "b"), 2)
    assert images.notes[1] == "Skipped files: 1 .heic, 1 image outside the classes' folders."


def test_one_extreme_pixel_does_not_blank_the_rest_in_silence(tmp_path):
    pixels = STROKES * np.uint16(255)
    pixels[2, 0, 0] = 65535
    with pytest.raises(UsageError, match=r"b/1\.png has values so far"):
        catalogue.folder(
            write_images(tmp_path, ["a/1.png", "a/2.png", "b/1.png", "b/2.png"], pixels)
        )


def test_images_without_variation_are_refused(tmp_path):
    with pytest.raises(UsageError, match="look the same"):
        catalogue.folder(write_images(tmp_path, two_splits("train", "test"), 0 * COLOUR))
