use potluck_client::{JobOptions, Node, Task};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let node = Node::options().on_notice(|notice| eprintln!("{notice}")).connect_or_start()?;
    let mut open = node.open(JobOptions::new().name("word count"))?;

    let mut sum = Task::shell("awk '{ n += $1 } END { print n }' *.count");
    for text in ["a.txt", "b.txt"] {
        let count = Task::shell(format!("wc -w < {text} > {text}.count"));
        let number = open.add(count.input(text).output(format!("{text}.count")))?;
        sum = sum.after(number);
    }
    let last = open.add(sum)?;
    let job = open.close()?;

    // Waiting brings a.txt.count and b.txt.count to the current folder.
    if !job.wait()?.succeeded() {
        return Err("the job failed".into());
    }
    let result = job.result(last)?.ok_or("the last task has no result")?;
    print!("words: {}", String::from_utf8(job.read(&result.stdout)?)?);
    Ok(())
}
