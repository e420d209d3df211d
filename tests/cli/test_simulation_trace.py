import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from services.cli.simulation.trace import TraceJob, read_trace
from shared.errors import MusterError

HEADER = "job_id,submission_time,duration,num_gpu\n"
JOBS = [
    TraceJob(id="a", submitted=0, duration=5810, gpus=16),
    TraceJob(id="b", submitted=10.5, duration=60, gpus=1),
    TraceJob(id="c", submitted=10.5, duration=0, gpus=8),
]
CLEAN = f"{HEADER}a,0,5810,16\nb,10.5,60,1\nc,10.5,0,8\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "trace.csv").write_bytes(text.encode(encoding))
        return read_trace(tmp_path / "trace.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n\r\n",
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Jobs in May,,,\n\n" + CLEAN.replace("\n", ",,\n"),
        f"{HEADER}c,10.5,0,8\nb,10.5,60,1\na,0,5810,16",
        f'{HEADER}"a", 0.0,"5,810",16.00\nb,1.05E+01,60,1\nc,10.5,0,8\n',
        "Num GPU,user,Duration,Job ID,Submission Time\n16,x,5810,a,0\n1,,60,b,10.5\n8,,0,c,10.5\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == JOBS


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("d,soon,1,1", "submission_time must be a number, not 'soon'"),
        ("d,1,nan,1", "duration must be a number"),
        ("d,1,-5,1", "duration must be from 0"),
        ("d,1,1e999,1", "duration must be from 0"),
        ("d,1,1,2.5", "num_gpu must be a whole number"),
        ("d,1,1,0", "num_gpu must be a whole number"),
        ("d,1,1", "num_gpu must be a number, not ''"),
        ("d,1,5,810,1", "it has 5 cells"),
        (",1,1,1", "job_id is empty"),
        ("Total,21,5870,25", "'Total' looks like a row of totals"),
        ("b,1,1,1", "job_id 'b' is also on line 3"),
        ('"d,1,1,1\ne,1,1,1', "unexpected end of data"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, row, cause):
    with pytest.raises(MusterError, match=f"line 6: {cause}"):
        read(f"{CLEAN}\n{row}\n")


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        (CLEAN.replace("duration", "length"), "utf-8", "the header lacks duration;"),
        (HEADER, "utf-8", "has no jobs"),
        (CLEAN, "utf-16", "save it as CSV UTF-8"),
        (CLEAN.replace(",", ";").replace("5810", "5.810"), "utf-8", "line 2: .* two ways"),
    ],
)
def test_a_file_that_cannot_be_read_for_certain_is_refused(read, text, encoding, cause):
    with pytest.raises(MusterError, match=cause):
        read(text, encoding)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, len(CLEAN)), st.text('0129,;."\t\r\n\0 e-é', max_size=6))
def test_a_damaged_trace_gives_sound_jobs_or_a_message(read, place, damage):
    try:
        jobs = read(CLEAN[:place] + damage + CLEAN[place:])
    except MusterError as error:
        assert "trace.csv" in str(error)
    else:
        assert all(job.id and job.duration >= 0 and job.gpus >= 1 for job in jobs)
