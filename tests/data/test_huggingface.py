"""`data=huggingface`, on files that the tests make."""
# ruff: noqa: E402

import json
import os
import subprocess
import sys

import numpy as np
import pytest

datasets = pytest.importorskip("datasets", minversion="4")

from datasets import Array2D, ClassLabel, Dataset, DatasetDict, Features, Image, Value

from fedro_flwr import lab
from fedro_flwr.data import own
from fedro_flwr.data.huggingface.library import handed_over
from fedro_flwr.errors import UsageError
from fedro_flwr.settings import Part
from tests.data.data_sets import CLASSES, hub, pictures, pixels, write_repository, writers

datasets.disable_progress_bars()


def read(source, **options):
    if isinstance(source, os.PathLike):
        return own.records_of(Part("huggingface", options), source)
    return own.records_of(Part("huggingface", options, handed_over(source)), None)


def client_names(records, rows):
    return [records.clients[k] for k in records.owners[rows]]


@pytest.mark.parametrize("form", ["object", "saved", "repository"])
def test_images_labels_and_clients_arrive_as_they_were_written(form, tmp_path):
    splits = {"train": pictures(30, who=writers(30)), "valid": pictures(12, who=writers(12))}
    source = DatasetDict(splits)
    if form == "saved":
        source.save_to_disk(source := tmp_path)
    elif form == "repository":
        source = write_repository(tmp_path, splits)
    records = read(source, client="who")
    assert np.array_equal(records.x, np.concatenate([pixels(30), pixels(12)]))
    assert records.y.tolist() == [0, 1, 2] * 14
    assert records.classes == ("zebra", "ant", "moth")
    assert records.test.tolist() == [False] * 30 + [True] * 12
    assert client_names(records, slice(None)) == writers(30)[1] + writers(12)[1]


def test_a_folder_is_known_by_its_contents(tmp_path):
    def contents(name, rows):
        root = write_repository(tmp_path / name, {"train": pictures(rows)})
        return own.checked(Part("huggingface"), root).options["contents"]

    assert contents("here", 12) == contents("moved", 12) != contents("other", 15)


def test_grey_images_among_coloured_ones_get_three_channels():
    mixed = datasets.concatenate_datasets([pictures(6), pictures(9, colour=True)])
    expected = np.concatenate([pixels(6).repeat(3, -1), pixels(9, colour=True)])
    assert np.array_equal(read(mixed).x, expected)


def test_rows_without_a_label_are_left_out():
    labels = CLASSES, [-1, 1, 2] + [0, 1, 2] * 9
    records = read(pictures(30, label="old", new=labels), label="new")
    assert np.array_equal(records.x, pixels(30)[1:])
    assert "Left out 1 row without a label." in records.notes


def test_labels_of_text_get_one_spelling_as_in_a_table():
    def labelled(*odd):
        labels = [*odd, *["ill", "well"] * 10]
        return Dataset.from_dict({"x": [[k] for k in range(len(labels))], "label": labels})

    assert read(labelled("ill.", " well", "")).classes == ("ill", "well")
    with pytest.raises(UsageError, match=r"data\.match_case"):
        read(labelled("ILL"))
    assert read(labelled("ILL"), match_case=True).classes == ("ILL", "ill", "well")


def test_clients_are_scored_by_class_if_strangers_wrote_the_test_split():
    train, test = pictures(60, who=writers(60)), pictures(9, who=writers(9, first=4))
    result = lab.run("data.client=who", data=DatasetDict(train=train, test=test), rounds=10)
    assert result.metrics["clients"] == ["w0", "w1", "w2", "w3", "w4"]
    assert result.metrics["client_accuracy"] == [1] * 5
    assert result.predict(pixels(6)).tolist() == ["zebra", "ant", "moth"] * 2


def test_a_federated_dataset_keeps_its_partitions(tmp_path, monkeypatch):
    flower = pytest.importorskip("flwr_datasets")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    splits = {"train": pictures(30, who=writers(30)), "test": pictures(9, who=writers(9, 3, 2))}
    federated = flower.FederatedDataset(
        dataset=str(write_repository(tmp_path / "files", splits)),
        partitioners={name: flower.partitioner.NaturalIdPartitioner("who") for name in splits},
        cache_dir=str(tmp_path / "cache"),
    )
    records = read(federated)
    for k in range(5):
        own_rows = records.x[~records.test & (records.owners == records.clients.index(f"w{k}"))]
        assert sorted(map(bytes, own_rows)) == sorted(map(bytes, pixels(30)[k::5]))
    assert client_names(records, records.test) == ["w2"] * 3 + ["w3"] * 3 + ["w4"] * 3


@pytest.mark.parametrize("shuffle", [False, True])
def test_equal_partitions_hold_the_rows_that_flower_gives_them(shuffle, tmp_path, monkeypatch):
    flower = pytest.importorskip("flwr_datasets")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    root = write_repository(tmp_path / "files", {"train": pictures(30)})
    federated = flower.FederatedDataset(
        dataset=str(root), partitioners={"train": 3}, shuffle=shuffle, cache_dir=str(tmp_path)
    )
    records = read(federated)
    for k in range(3):
        given = federated.partitioners["train"].load_partition(k)["image"]
        assert np.array_equal(records.x[records.owners == k, ..., 0], [*map(np.asarray, given)])


def test_arrays_keep_their_values_and_shapes():
    x = np.random.default_rng(0).normal(size=(900, 3, 2)).astype(np.float32)
    for feature in (Array2D((3, 2), "float32"), [[Value("float64")]]):
        features = Features(x=feature, label=CLASSES)
        data = Dataset.from_dict({"x": x.tolist(), "label": np.arange(900) % 3}, features)
        assert np.array_equal(read(data).x, x)
        for rows in (range(899, 4, -1), range(899, 4, -151)):
            assert np.array_equal(read(data.select(rows)).x, x[rows])


def test_plain_columns_are_read_as_a_table():
    columns = {"age": np.arange(40) * 7 % 23, "ward": ["a", "b"] * 20, "site": ["x", "y"] * 20}
    data = Dataset.from_dict(columns | {"label": ["ill", "ill", "well", "well"] * 10})
    records = read(DatasetDict(train=data, test=data.select(range(8))), client="site")
    assert (records.classes, records.clients) == (("ill", "well"), ("x", "y"))
    assert records.test.sum() == 8
    assert {"Numbers: age.", "Categories: ward."} <= {*records.notes}


def few(**columns):
    return Dataset.from_dict({"label": [0, 1, 0, 1]} | columns)


def with_image(cell):
    return few(image=[cell] * 4).cast_column("image", Image())


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: pictures(6, label="a", b=(CLASSES, [0] * 6)), {}, "data.label .* one of: a, b"),
        (lambda: pictures(6), {"client": "lable"}, "lable.*label"),
        (lambda: pictures(6), {"splits": ["train", "tset"]}, "split.*tset"),
        (lambda: pictures(6), {"sheet": "1"}, "data.sheet is for tables"),
        (lambda: DatasetDict(a=pictures(6), b=pictures(6)), {}, "data.splits.*from: a, b"),
        (lambda: pictures(6).to_iterable_dataset(), {}, "streaming"),
        (lambda: pictures(6).with_transform(dict), {}, "data.augment"),
        (lambda: few(x=[[1], [1, 2], [3], [4]]), {}, "'x' must hold numbers of one shape"),
        (lambda: few(x=[[1], [None], [3], [4]]), {}, "'x' must hold numbers of one shape"),
        (lambda: few(text=["a b", "c d", "e f", "g h"]), {}, "tokenise it"),
        (lambda: few(x=[[1]] * 4, who=["a", None, "b", "b"]), {"client": "who"}, "in 1 row"),
        (lambda: with_image({"bytes": b"?", "path": None}), {}, "row 0 of 'train' is not a read"),
        (lambda: with_image({"bytes": None, "path": "no.png"}), {}, "names no local file"),
        (
            lambda: DatasetDict(
                train=few(x=[[1]] * 4).cast_column("label", ClassLabel(2)),
                test=few(x=[[1]] * 4, label=[-1] * 4).cast_column("label", ClassLabel(2)),
            ),
            {},
            "the split 'test' has no labels",
        ),
    ],
)
def test_a_data_set_that_cannot_be_read_gets_its_cause(make, options, message):
    with pytest.raises(UsageError, match=message):
        read(make(), **options)


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("train.parquet", "cut short", "cannot load"),
        ("train.csv", "x;label\n1,5;a\n", "data=table"),
        ("files.py", "raise SystemExit", "scripts are no longer supported"),
    ],
)
def test_a_folder_that_cannot_be_read_gets_its_cause(name, contents, message, tmp_path):
    (root := tmp_path / "files").mkdir()
    (root / name).write_text(contents)
    with pytest.raises(UsageError, match=message):
        read(root)


BY_NAME = """
import json, sys

def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        sys.exit(f"a call to {arguments[0]}")

sys.addaudithook(only_loopback)
import datasets
from fedro_flwr import lab
from fedro_flwr.errors import UsageError

datasets.config.USE_PARQUET_EXPORT = False  # This service has a host of its own.
found = {}
for words in sys.argv[1:]:
    try:
        result = lab.run(*words.split(), rounds=1, local_steps=1)
        found[words] = [result.metrics[k] for k in ("classes", "clients", "client_sizes")]
    except UsageError as error:
        found[words] = str(error)
print(json.dumps(found))
"""


def test_the_data_sets_of_papers_load_by_name_from_a_hub(tmp_path):
    def cifar(rows):
        coarse = ClassLabel(names=["small", "large"]), np.arange(rows) % 2
        return pictures(rows, "img", "fine_label", 32, True, coarse_label=coarse)

    root, forms = tmp_path / "hub", (Value("int64"), [0] * 200)
    femnist = pictures(200, label="character", side=28, writer_id=writers(200, 40), hsf_id=forms)
    tiny = {"train": pictures(32, side=64, colour=True), "valid": pictures(6, side=64)}
    write_repository(root / "uoft-cs/cifar100", {"train": cifar(48), "test": cifar(6)}, "cifar100")
    write_repository(root / "flwrlabs/femnist", {"train": femnist})
    write_repository(root / "zh-plus/tiny-imagenet", tiny)
    write_repository(root / "some/giant", tiny, size=2**40)
    names = ("some/giant", "some/absent", "pandas")
    lines = ["data=cifar100", "data=femnist", "data=tiny_imagenet"]
    lines += [f"data=huggingface data.dataset={name}" for name in names]

    with hub(root) as address:
        variables = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        variables |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "no_proxy": "*"}
        program = [sys.executable, "-c", BY_NAME, *lines]
        ended = subprocess.run(program, env=variables, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr
    found = json.loads(ended.stdout.splitlines()[-1]).values()
    cifar100, femnist, tiny_imagenet, giant, absent, bare = found
    assert cifar100[0] == femnist[0] == tiny_imagenet[0] == CLASSES.names
    assert (sum(cifar100[2]), sum(tiny_imagenet[2])) == (48, 32)
    assert dict(zip(*femnist[1:], strict=True)) == {f"w{k}": 4 for k in range(40)}
    assert "can hold at most" in giant
    assert "cannot load some/absent" in absent
    assert "must be a name on the hub" in bare
