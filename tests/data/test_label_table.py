import numpy as np
import pytest
from PIL import Image

from jaxtilt.data import load

FILES = ["000.png", "001.png", "007.JPG", "Café.png"]
CLEAN = "file,label\n000.png,7\n001.png,0\n007.JPG,12\nCafé.png,1\n"
NAMES = ["tench, Tinca tinca", "crème brûlée", "Ankle boot"]


@pytest.fixture
def read(tmp_path):
    """Load a folder whose pictures each hold their position in `files`."""

    def read(table, files=FILES, **settings):
        for value, name in enumerate(files):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            Image.new("L", (2, 2), value).save(tmp_path / name, "PNG")
        (tmp_path / "t.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        return load("folder", path=tmp_path, labels=tmp_path / "t.csv", **settings)

    return read


def labels(split):
    return dict(zip(split.images[:, 0, 0, 0].tolist(), split.labels.tolist(), strict=True))


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " ", " , ")),
        "sep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.upper(),
        CLEAN.replace("é", "e\u0301").replace("\n", "\r"),
        CLEAN.removeprefix("file,label\n"),
        "My photos, by class\nTaken,2024\n\n" + CLEAN.replace("\n", ",,\n,,\n") + "Total,20\n",
        "Datei;Klasse\nCafé;1,0\n7;12,0\n1;0,0\n0;7,0",
        "0,7\n1,0\n7,12\ncafé,1",
        ',Class ID,by,Image\n0,7.0,"Doe, J",a/000.png\n1,0.0,,C:\\a\\001.png\n2,12.0,,./007.jpg\n'
        "3,1.0,,Café.png",
        "id,class,class_name,predicted\n0,7,a,1\n1,0,b,1\n7,12,c,1\nCafé,1,d,1",
    ],
)
def test_a_table_gives_the_same_labels_however_it_is_saved(read, table):
    assert labels(read(table).test) == {0: 7, 1: 0, 2: 12, 3: 1}


def test_names_find_the_models_classes(read):
    table = '000,"tench, Tinca tinca"\n001,CRÈME BRÛLÉE\n007,ankle_boot\nCafé,Tench'
    data = read(table.encode("cp1252"), model_classes=NAMES)
    assert labels(data.test) == {0: 0, 1: 1, 2: 2, 3: 0}


def test_spellings_of_a_name_are_one_class(read):
    assert read("0,cat\n1,cat\n7,Cat \nCafé,dog").classes == ("cat", "dog")


def test_class_numbers_are_kept_when_the_pictures_are_divided(read):
    data = read(CLEAN.replace(",0\n", ",7\n"))
    assert len(data.train.labels) == 3
    assert labels(data.train) | labels(data.test) == {0: 7, 1: 7, 2: 12, 3: 1}


@pytest.mark.parametrize(
    ("table", "files"),
    [
        ("file,y,split\n0,0,train\n1,1,train\n7,1,Test\nCafé,0,val", FILES),
        ("train/a,0\nb,1\nval/a,1", ["train/a.png", "train/b.png", "val/a.png"]),
    ],
)
def test_splits_come_from_a_column_or_from_folders(read, table, files):
    data = read(table, files)
    assert (labels(data.train), labels(data.test)) == ({0: 0, 1: 1}, {2: 1})


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (CLEAN + "\n000.PNG,7", "000.png is listed twice, in rows 2 and 7"),
        (CLEAN + "gone.png,3\nlost,4", r"'gone.png' in row 6 is missing from the folder \(and 1"),
        (CLEAN.replace("file,label", "gone,3"), "'gone' in row 1 is missing"),
        (CLEAN.replace("001.png,0\n", ""), "001.png is in the folder but is not listed"),
        (CLEAN.replace(",12", ","), "007.JPG in row 4 has no label"),
        (CLEAN.replace(",12", ",#N/A"), "row 4 has no label"),
        (CLEAN.replace(",12", ",1.5"), "row 4 has the label '1.5'"),
        (CLEAN.replace(",12", ",l2"), "others are whole numbers"),
        (CLEAN.replace(",12", ",12,3"), "row 4 has 3 cells"),
        ("file,label\n", "no cell in it names a picture"),
        ("\n".join(FILES), "no column of labels"),
        ("", "is empty"),
    ],
)
def test_a_fault_is_named(read, table, cause):
    with pytest.raises(ValueError, match=f"t.csv: .*{cause}"):
        read(table)


def test_a_name_that_fits_two_pictures_is_refused(read):
    with pytest.raises(ValueError, match=r"'a' in row 1 could be a\.jpg or a\.png"):
        read("a,0\nb,1", ["a.jpg", "a.png", "b.png"])


def test_ambiguous_columns_can_be_chosen(read):
    table = "file,label,target\n0,1,5\n1,2,6\n7,3,7\nCafé,4,8"
    with pytest.raises(ValueError, match=r"column 2 \('label'\) or column 3.*data.label_column"):
        read(table)
    for choice in ("Target", 3):
        np.testing.assert_array_equal(read(table, label_column=choice).test.labels, [5, 6, 7, 8])
    with pytest.raises(ValueError, match="'kind', which is not exactly one of its columns"):
        read(table, label_column="kind")


def test_numbered_pictures_may_leave_the_file_column_open(read):
    table, files = "0,1\n1,2\n2,0", ["0.png", "1.png", "2.png"]
    with pytest.raises(ValueError, match=r"file names could be in column 1 or column 2"):
        read(table, files)
    assert labels(read(table, files, file_column=2).test) == {0: 2, 1: 0, 2: 1}


def test_imagenets_names_serve_a_model_of_1000_nameless_classes(read):
    data = read("0,Tench\n1,toilet paper\n7,hen\nCafé,goldfish", model_classes=1000)
    assert labels(data.test) == {0: 0, 1: 999, 2: 8, 3: 1}
