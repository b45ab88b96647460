//! A Snakemake workflow through the executor in `integrations/`. Its tasks run in another node's sandbox,
//! from which the workflow's folder cannot be read.

use super::User;
use crate::harness::column;

#[test]
#[ignore = "needs Snakemake and the executor: pip install ./integrations/snakemake"]
fn a_workflow_runs_on_another_node_and_a_failed_rule_leaves_its_log() {
    let user = User::borrowing();
    let snakemake = |target: &str| {
        user.shell(&format!(r#"PATH=${{POTLUCK%/*}}:$PATH snakemake --executor potluck --jobs 4 {target}"#))
            .env("XDG_CACHE_HOME", user.node.home())
    };
    user.folder.write("Snakefile", include_str!("Snakefile"));
    user.folder.write("texts/plain.txt", "one two\n");
    user.folder.write("texts/odd [1], *.txt", "one two three\n");
    user.folder
        .script("count.sh", r#"echo "$(wc -w < "$1") words on $POTLUCK_NODE" > "$2"; echo counted >&2"#);

    snakemake("").ok();
    assert_eq!(user.folder.read("summary.txt"), "2 WORDS ON BOB\n3 WORDS ON BOB\n");
    assert_eq!(user.folder.read("places/node"), "bob 2\n");
    assert_eq!(user.folder.read("logs/b.log"), "counted\n");
    let mut jobs = column(&user.node.json(["jobs"]), "name");
    jobs.sort();
    assert_eq!(jobs, ["count a", "count b", "merge", "places"]);

    snakemake("summary.txt broken.txt").run().exits(1).says("Error in rule broken");
    assert_eq!(user.node.json(["jobs"]).as_array().unwrap().len(), 5);
    assert_eq!(user.folder.read("logs/broken.log"), "the cause\n");
    assert!(!user.folder.join("broken.txt").exists());
}
