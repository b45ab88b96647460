//! Builds the small library that ranks preload, and the program that tries CUDA.

use std::env;
use std::path::Path;

fn main() {
    // It links no C library, and so fits whichever the program has.
    let library = ["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector", "-Wl,-z,lazy"];
    compile("ranks.so", &["src/launcher/finalize.c", "src/launcher/pmix.c"], &library);
    compile("cuda-check", &["src/gpus/cuda_check.c"], &["-ldl"]);
}

fn compile(name: &str, sources: &[&str], options: &[&str]) {
    sources.iter().for_each(|source| println!("cargo::rerun-if-changed={source}"));
    let output = Path::new(&env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join(name);
    let mut compiler = cc::Build::new().debug(false).opt_level(2).get_compiler().to_command();
    compiler.args(sources).args(options).arg("-o").arg(output);
    assert!(compiler.status().is_ok_and(|status| status.success()), "cannot compile {sources:?}");
}
