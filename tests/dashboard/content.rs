//! What the routes say while one node works for another.

use super::{MARKUP, Scene};
use crate::harness::{Website, column, eventually, json, names};

fn metric(website: &Website, series: &str) -> f64 {
    let page = website.get_without_token("/metrics").body;
    let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
}

#[test]
fn the_page_the_json_and_the_metrics_show_the_work() {
    let scene = Scene::new();
    let Scene { ada, buyer, seller, .. } = &scene;
    let work = |website: &Website| {
        let peer = &website.json("/api/work")[0];
        json!([peer["name"], peer["lent"], peer["borrowed"]])
    };
    assert_eq!((work(buyer), work(seller)), (json!(["bob", 0, 2]), json!(["ada", 2, 0])));
    assert_eq!(buyer.json("/api/status")["id"], ada.id());
    assert_eq!(buyer.json("/api/jobs")[0]["name"], MARKUP);
    assert_eq!(buyer.json("/api/jobs/1")["tasks"]["running"], 2);
    assert_eq!(buyer.json("/api/jobs/1/tasks"), ada.json(["tasks", "1"]));
    assert_eq!(column(&buyer.json("/api/jobs/1/tasks?from=2"), "state"), ["failed", "running", "running"]);
    assert_eq!(column(&buyer.json("/api/jobs/1/timeline"), "node"), ["bob"; 4]);
    assert_eq!(names(&buyer.json("/api/peers")), ["bob"]);
    assert_eq!(names(&seller.json("/api/reservations")), ["ada"]);
    eventually("a search", || names(&buyer.json("/api/nodes")) == ["ada", "bob"]);
    eventually("a sample", || buyer.json("/api/load").as_array().unwrap().last().unwrap()["borrowed"] == 2);

    let page = buyer.get("/").body;
    for part in
        ["2 CPUs borrowed", "Tasks of job 1 by node", "task 2 failed on bob: exit status 3", "tag=&lt;b"]
    {
        assert!(page.contains(part), "no {part:?} in {page}");
    }
    assert!(!page.contains("<b id"));
    let lenders = seller.get("/").body;
    assert!(
        lenders.contains("2 CPUs lent")
            && lenders.contains("Guests on this machine")
            && !lenders.contains("<b id")
    );
    let guests = seller.json("/api/guests");
    assert_eq!(
        (&column(&guests, "state")[..2], &guests[0]["buyer"]),
        (&["running", "running"].map(String::from)[..], &json!("ada"))
    );
    assert!(
        lenders.contains(r#"<span class="state failed">"#)
            && column(&guests, "state").contains(&"failed".into())
    );

    assert_eq!(metric(buyer, "potluck_borrowed_cpus"), 2.0);
    assert_eq!(metric(buyer, "potluck_tasks{state=\"failed\"}"), 1.0);
    assert_eq!(metric(seller, "potluck_cpus{use=\"lent\"}"), 2.0);
    assert_eq!(metric(seller, "potluck_runs_total{ending=\"succeeded\"}"), 1.0);
    let metrics = buyer.get_without_token("/metrics").body;
    assert!(metrics.ends_with("# EOF\n") && !metrics.contains("bob") && !metrics.contains("injected"));
    let documentation = include_str!("../../docs/dashboard.md");
    for name in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(documentation.contains(&format!("`{name}")), "{name} is not documented");
    }

    ada.potluck(["cancel", "1"]).ok();
    eventually("bob to be paid", || metric(seller, "potluck_favours_total{direction=\"given\"}") > 0.0);
    assert_eq!(names(&seller.json("/api/ledger")), ["ada"]);
    eventually("the trade's history", || names(&seller.json("/api/ledger/history")).contains(&"ada".into()));
}
