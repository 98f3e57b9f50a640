//! docs/grpcurl.md, run as it is written.

use belfry_e2e::{Cluster, repository};

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn the_documented_commands_print_what_the_page_shows() {
    let cluster = Cluster::embedded().await;
    cluster.start_agent("a", &[]).await;
    let page = std::fs::read_to_string(repository("docs/grpcurl.md")).unwrap();

    let output = cluster.cli.script(&blocks(&page, "sh").concat()).await.expect_code(0);

    let (shown, mut printed) = (blocks(&page, "text").concat(), output.stdout.lines());
    assert!(shown.contains("Hello, Ada"));
    for line in shown.lines().filter(|&line| line != "…") {
        assert!(printed.any(|other| other == line), "{line:?} is missing or out of order in:\n{}", output.stdout);
    }
    assert_eq!(cluster.cli.json(&["job", "get", "welcome"]).await["paused"], true);
}
