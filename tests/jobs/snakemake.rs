//! A Snakemake workflow through the executor in `integrations/`. Its tasks run in another node's sandbox,
//! from which the workflow's folder cannot be read.

use super::Desk;
use crate::harness::column;

#[test]
#[ignore = "needs Snakemake and the executor: pip install ./integrations/snakemake"]
fn a_workflow_runs_on_another_node_and_a_failed_rule_leaves_its_log() {
    let desk = Desk::borrowing();
    let snakemake = |target: &str| {
        desk.shell(&format!(r#"PATH=${{POTLUCK%/*}}:$PATH snakemake --executor potluck --jobs 4 {target}"#))
            .env("XDG_CACHE_HOME", desk.node.home())
    };
    desk.folder.write("Snakefile", include_str!("Snakefile"));
    desk.folder.write("texts/plain.txt", "one two\n");
    desk.folder.write("texts/odd [1], *.txt", "one two three\n");
    desk.folder
        .script("count.sh", r#"echo "$(wc -w < "$1") words on $POTLUCK_NODE" > "$2"; echo counted >&2"#);

    snakemake("").ok();
    assert_eq!(desk.folder.read("summary.txt"), "2 WORDS ON BOB\n3 WORDS ON BOB\n");
    assert_eq!(desk.folder.read("places/node"), "bob 2\n");
    assert_eq!(desk.folder.read("logs/b.log"), "counted\n");
    let mut jobs = column(&desk.node.json(["jobs"]), "name");
    jobs.sort();
    assert_eq!(jobs, ["count a", "count b", "merge", "places"]);

    snakemake("summary.txt broken.txt").run().exits(1).says("Error in rule broken");
    assert_eq!(desk.node.json(["jobs"]).as_array().unwrap().len(), 5);
    assert_eq!(desk.folder.read("logs/broken.log"), "the cause\n");
    assert!(!desk.folder.join("broken.txt").exists());
}
