//! Builds the small library that ranks preload.

use std::env;
use std::path::Path;

const SOURCE: &str = "src/launcher/finalize.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let library = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("finalize.so");
    let mut compiler = cc::Build::new().debug(false).opt_level(2).get_compiler().to_command();
    // It links no C library, and so fits whichever the program has.
    compiler.args(["-shared", "-fPIC", "-nostdlib", "-Wl,-z,lazy", SOURCE, "-o"]).arg(library);
    assert!(compiler.status().is_ok_and(|status| status.success()), "cannot compile {SOURCE}");
}
