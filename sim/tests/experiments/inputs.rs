//! Traces and TOP500 lists, as they are really found.

use std::io::{Cursor, Write};
use std::time::Duration;

use flate2::write::GzEncoder;
use potluck_sim::InputError;
use potluck_sim::barter::{Trace, TraceJob};
use potluck_sim::index::{Computer, Top500};

type Reader<T> = fn(Cursor<Vec<u8>>) -> Result<T, InputError>;

fn read<T>(reader: Reader<T>, content: impl AsRef<[u8]>) -> Result<T, String> {
    reader(Cursor::new(content.as_ref().to_vec())).map_err(|error| error.to_string())
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap()
}

const SWF: &str = "\
1 10 -1 100 2 50 -1 -1 -1 -1 1 7 1 -1 -1 -1 -1 -1
2 15 -1 -1 4 -1 -1 -1 -1 -1 5 8 1 -1 -1 -1 -1 -1
3 40 -1 60 1 -1 -1 -1 -1 -1 1 3 1 -1 -1 -1 -1 -1
4 30 -1 20 1 -1 -1 -1 -1 -1 1 7 1 -1 -1 -1 -1 -1
5 50 -1 20 0 -1 -1 -1 -1 -1 1 7 1 -1 -1 -1 -1 -1
";

#[test]
fn a_trace_reads_the_same_however_it_was_saved() {
    let job = |submitted, run_time, busy, tasks, user| {
        let [submitted, run_time] = [submitted, run_time].map(Duration::from_secs);
        TraceJob { submitted, run_time, busy, tasks, user }
    };
    let expected = Trace {
        jobs: vec![job(0, 100, 0.5, 2, 0), job(20, 20, 1.0, 1, 0), job(30, 60, 1.0, 1, 1)],
        skipped: 2,
    };
    let texts = [
        SWF.into(),
        format!("\u{feff}; Version: 2.2\n;\n\n{SWF}\n; the end"),
        SWF.replace(' ', "\t"),
        SWF.replace('\n', " 9 extra\r\n"),
        SWF.replace('\n', "\r"),
        SWF.replace(' ', ".0  "),
    ];
    for bytes in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([gzip(SWF), [b"; Universit\xe9\n", SWF.as_bytes()].concat()])
    {
        assert_eq!(read(Trace::read, &bytes).as_ref(), Ok(&expected), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_bad_trace_names_its_line_and_cause() {
    for (text, cause) in [
        (SWF.replace(" 60 ", " 1h "), "line 3: column 4, the run time, is \"1h\""),
        (SWF.replace(" 60 ", " NaN "), "line 3: column 4"),
        (SWF.replace(" 60 ", " 1e30 "), "line 3: the run time is over the limit"),
        (SWF.replace(" 60 1 ", " 60 1e30 "), "line 3: the trace is over the limit of 10000000 tasks"),
        (SWF.replace(' ', ","), "line 1: a job has at least 12 columns"),
        ("1 ".repeat(40_000), "line 1: it is over the limit"),
        ("1\0 \x002\0".into(), "line 1: it is not UTF-8"),
        ("; only a header\n".into(), "it has no job"),
    ] {
        let error = read(Trace::read, text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let packed = gzip(SWF);
    assert!(read(Trace::read, &packed[..packed.len() - 12]).is_err());
}

const LIST: &str = "\
Rank,Site,Processors,Processor,Processor Speed (MHz),Operating System
1,\"Lab, North\",2048,Power 5,1900,AIX
2,South,131072,Xeon,3200,Linux
3,West,512,Xeon,,Linux
";

#[test]
fn a_top500_list_reads_the_same_in_any_export() {
    let computer = |cpus, speed_mhz, os: &str| vec![Computer { cpus, speed_mhz, os: os.into() }];
    let computers =
        [("power_5".into(), computer(2048, 1900, "aix")), ("xeon".into(), computer(4096, 3200, "linux"))];
    let expected = Top500 { computers: computers.into(), skipped: 1 };
    for text in [
        LIST.into(),
        LIST.replace(',', "::"),
        LIST.replace(',', "\t").replace('\n', "\r\n"),
        format!("\u{feff}TOP500, June\n\n{}\n;;;;;\n", LIST.replace(',', ";")),
        LIST.replace("Processors,Processor,", "Total Cores,Processor Generation,"),
        LIST.replace("2048", "\"2,048\"").replace("1900", "1900.0"),
        LIST.replace("Lab, North", "Lab\nNorth"),
    ] {
        assert_eq!(read(Top500::read, &text).as_ref(), Ok(&expected), "{text}");
    }
}

#[test]
fn a_bad_top500_list_names_its_line_and_cause() {
    for (text, cause) in [
        (LIST.replace("3200", "fast"), "line 3: \"fast\" is not a speed"),
        (LIST.replace("South", "South, East"), "line 3: it has 7 fields, and the header has 6"),
        (LIST.replace("Operating System", "Kernel"), "no line names the columns"),
        (LIST.replace("West", "\"West"), "a quote is never closed"),
    ] {
        let error = read(Top500::read, text).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}
