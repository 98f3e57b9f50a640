//! Moving in from cron.

use std::fs;

use belfry_e2e::{Cluster, repository};

/// Applies the table by the manual's commands, runs each job by hand, and returns their outputs in the order of their comments.
async fn move_in(cluster: &Cluster, table: &str) -> Vec<String> {
    cluster.start_agent("web-1", &[]).await;
    cluster.sandbox.write("table", table);
    cluster.sandbox.install("crontab", "#!/bin/sh\ncat table\n");
    let page = fs::read_to_string(repository("docs/migrating.md")).unwrap();
    let commands = page.split("```sh\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    cluster.cli.script(commands).await.expect_code(0);

    let mut jobs = cluster.cli.json(&["job", "list"]).await["jobs"].as_array().unwrap().clone();
    jobs.sort_by_key(|job| job["description"].to_string());
    let mut outputs = Vec::new();
    for job in jobs {
        let name = format!("shop/{}", job["name"].as_str().unwrap());
        let id = cluster.cli.ok(&["job", "run", &name, "--wait"]).await;
        outputs.push(cluster.cli.ok(&["run", "logs", id.trim()]).await);
    }
    outputs
}

#[tokio::test]
async fn an_imported_job_gets_the_input_environment_and_folder_that_cron_gave_it() {
    let cluster = Cluster::embedded().await;
    let elsewhere = cluster.sandbox.root().canonicalize().unwrap().join("tmp").display().to_string();
    let table = format!(
        r#"
# 1: cron's defaults
0 0 1 1 * echo "$SHELL $PATH $TZ"; [ "$(pwd -P)" = "$(cd "$HOME" && pwd -P)" ] && echo at home; cat
# 2: who it is
0 0 1 1 * [ "$LOGNAME" = "$(id -un)" ] && echo named
# 3: input
0 0 1 1 * echo 100\%; cat%Dear all,%%it is 50\% done.
GREETING = " $HOME {{{{x}}}} "
EMPTY=""
SHELL=/bin/bash
PATH=/bin:/usr/bin:/opt/shop
HOME={elsewhere}
CRON_TZ=Asia/Tokyo
# 4: settings hold for the lines below them
0 0 1 1 * echo "[$GREETING] [${{EMPTY-unset}}] ${{BASH_VERSION:+bash}} $PATH $TZ"; pwd -P # a remark
"#
    );
    assert_eq!(
        move_in(&cluster, &table).await,
        [
            "/bin/sh /usr/bin:/bin UTC\nat home\n",
            "named\n",
            "100%\nDear all,\n\nit is 50% done.\n",
            &format!("[ $HOME {{{{x}}}} ] [] bash /bin:/usr/bin:/opt/shop UTC\n{elsewhere}\n"),
        ]
    );
}
