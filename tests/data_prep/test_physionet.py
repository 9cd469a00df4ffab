import pytest

from data_prep.physionet import load_physionet, parse_records

HEADER = b"Time,Parameter,Value\n"
OUTCOMES = b"RecordID,SOFA,In-hospital_death\n9,1,1\n7,3,0\n8,2,1\n"


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_records_become_a_long_table_without_unknown_or_unnamed_values(newline):
    records = {
        "9.txt": b"00:00,RecordID,9\n00:00,Height,-1\n01:30,HR,80\n\n02:00,,3\n48:00,Weight,70.5\n",
        "8.txt": b"00:00,RecordID,8\n00:00,Age,60\n",  # descriptors only
        "7.txt": b"00:00,RecordID,7\n00:00,Age,41\n00:15,HR,66",
    }
    files = {name: (HEADER + rows).replace(b"\n", newline) for name, rows in records.items()}
    readings, labels = parse_records(files, [OUTCOMES])
    assert readings.to_numpy().tolist() == [
        [7, 0.0, "Age", 41],
        [7, 0.25, "HR", 66],
        [9, 1.5, "HR", 80],
        [9, 48.0, "Weight", 70.5],
    ]
    assert list(readings["variable"].cat.categories) == ["Age", "HR", "Weight"]
    assert labels.to_dict() == {7: 0, 9: 1}


@pytest.mark.slow
@pytest.mark.filterwarnings("error:.*differs from the published")
def test_the_challenge_has_its_published_counts(real_data):
    readings, labels = load_physionet()
    assert (len(labels), labels.sum(), readings["variable"].nunique()) == (11_988, 1707, 41)
