//! Tells the files that decide what a user runs from those that are only data.

use std::fs::File;
use std::io::Read;

use bstr::ByteSlice;
use potluck_proto::place::{as_path, split};

const SOURCE_ENDINGS: &str = "ac am asm awk bash bat c cc cjs clj cmake cpp cs csh cu cuh cxx el erl ex exs f f03 f77 f90 \
    f95 fish for go gradle groovy h hh hpp hs hxx ipynb java jl js jsx ksh kt kts lisp lua m mjs mk ml nf nim ninja php pl \
    pm ps1 pth pxd py pyc pyi pyx r rb rmd rs s sbt scala scm sed sh smk sql swift tcl ts tsx wdl zig zsh";
const BUILD_FILES: &str = "BUILD BUILD.bazel CMakeLists.txt Cargo.lock Cargo.toml Containerfile Dockerfile GNUmakefile \
    Gemfile Justfile Makefile Makevars Pipfile Rakefile SConscript SConstruct Snakefile WORKSPACE compose.yaml \
    docker-compose.yml environment.yaml environment.yml go.mod justfile makefile meson.build nextflow.config \
    package-lock.json package.json pixi.lock pixi.toml poetry.lock pom.xml pyproject.toml pytest.ini requirements.txt \
    setup.cfg tox.ini uv.lock uv.toml";
/// What an interpreter or `make` picks up from a folder unasked, in place of something else.
const MODULE_ENDINGS: &str = "lua m pm pth py pyc rb";
const PREFERRED_BUILD_FILES: &str = "GNUmakefile makefile uv.toml";

fn is_in(list: &str, word: &[u8]) -> bool {
    list.split_whitespace().any(|listed| listed.as_bytes() == word)
}

fn ending(name: &[u8]) -> Vec<u8> {
    name.rsplit_once_str(".").map(|(_, ending)| ending.to_ascii_lowercase()).unwrap_or_default()
}

/// A script, a source or a build file. The file that is there now shows whether it begins with `#!`.
pub fn is_code(path: &[u8]) -> bool {
    let (name, mut beginning) = (split(path).1, [0; 2]);
    let is_plain_file = || as_path(path).symlink_metadata().is_ok_and(|found| found.is_file());
    is_in(SOURCE_ENDINGS, &ending(name))
        || is_in(BUILD_FILES, name)
        || is_plain_file()
            && File::open(as_path(path)).and_then(|mut file| file.read_exact(&mut beginning)).is_ok()
            && beginning == *b"#!"
}

pub fn is_module(name: &[u8]) -> bool {
    let ending = ending(name);
    is_in(MODULE_ENDINGS, &ending)
        || ending == b"so" && !name.starts_with(b"lib")
        || is_in(PREFERRED_BUILD_FILES, name)
}

/// Whether it makes its folder a package.
pub fn opens_package(name: &[u8]) -> bool {
    name.starts_with(b"__init__.")
}
