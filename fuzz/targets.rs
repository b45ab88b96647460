//! libFuzzer on the checks that the property tests use. `FUZZ_TARGET` names one.
#![no_main]

#[path = "../tests/parsers/checks.rs"]
mod checks;
#[path = "../tests/parsers/members.rs"]
mod members;
#[path = "../tests/parsers/view.rs"]
mod view;

use std::sync::LazyLock;

use bstr::ByteSlice;

static CHECK: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("messages") => |bytes| checks::messages(bytes.split_str("\n\n")),
    Ok("members") => |bytes| _ = members::frames(bytes.split_str("\n\n")),
    Ok("view") => |bytes| _ = view::answers(bytes.split_str("\n\n")),
    Ok("expression") => checks::expression,
    Ok("template") => checks::template,
    Ok("arguments") => checks::arguments,
    Ok("token") => checks::token,
    Ok("hours") => checks::hours,
    Ok("channel") => checks::channel,
    Ok("trace") => checks::trace,
    other => panic!("FUZZ_TARGET is {other:?}; run.sh lists the targets"),
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| CHECK(bytes));
