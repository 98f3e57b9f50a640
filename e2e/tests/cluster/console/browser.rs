//! Headless Chromium, driven over WebDriver.

use belfry_e2e::{Port, Process, Sandbox, http_client, wait_for};
use reqwest::{Client, Method};
use serde_json::{Value, json};

/// The key that WebDriver gives an element's id under.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
pub const ENTER: &str = "\u{e007}";
const SELECT_ALL_AND_ERASE: &str = "\u{e009}a\u{e000}\u{e003}";

pub struct Browser {
    client: Client,
    session: String,
    _running: ([Process; 2], [Port; 2]),
}

impl Browser {
    /// In English and in Shanghai. Chromium is the test's own child, and not its driver's, so that it ends with the test.
    pub async fn start(sandbox: &Sandbox) -> Self {
        let (debugging, driving, client) = (Port::reserve(), Port::reserve(), http_client());
        let mut chromium = sandbox.command("chromium");
        chromium.env("TZ", "Asia/Shanghai").args([
            "--headless",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--lang=en-US",
            "--window-size=1280,900",
            &format!("--user-data-dir={}", sandbox.path("chromium")),
            &format!("--remote-debugging-port={}", debugging.number()),
            "about:blank",
        ]);
        // As root it refuses to start with its sandbox.
        chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let mut driver = sandbox.command("chromedriver");
        driver.arg(format!("--port={}", driving.number()));
        let processes = [Process::spawn(sandbox, "chromium", chromium), Process::spawn(sandbox, "driver", driver)];
        for url in [format!("{}/json/version", debugging.url()), format!("{}/status", driving.url())] {
            wait_for("the browser and its driver listen", async || {
                processes.iter().for_each(Process::assert_running);
                client.get(&url).send().await
            })
            .await;
        }
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"debuggerAddress": debugging.address()},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let session = format!("{}/session", driving.url());
        let mut browser = Self { client, session, _running: (processes, [debugging, driving]) };
        let created = browser.call("", wanted).await.unwrap();
        browser.session += &format!("/{}", created["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let request = self.client.request(Method::POST, format!("{}{path}", self.session)).body(body.to_string());
        let response = request.timeout(belfry_e2e::DEADLINE).send().await.map_err(|error| format!("{error:?}"))?;
        let succeeded = response.status().is_success();
        let value = serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap()["value"].take();
        if succeeded { Ok(value) } else { Err(value["message"].to_string()) }
    }

    pub async fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url })).await.unwrap();
    }

    async fn try_eval(&self, expression: &str) -> Result<Value, String> {
        let script = format!("const $ = (css) => document.querySelector(css); return {expression}");
        self.call("/execute/sync", json!({"script": script, "args": []})).await
    }

    /// A JavaScript expression, in which `$` finds an element.
    pub async fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).await.unwrap()
    }

    pub async fn wait_until(&self, expression: &str) {
        let loaded_and = format!("(document.readyState == 'complete' && ({expression})) || document.body.innerText");
        wait_for(expression, async || match self.try_eval(&loaded_and).await? {
            Value::Bool(true) => Ok(()),
            page => Err(page.to_string()),
        })
        .await;
    }

    /// Waits until the element shows `text`.
    pub async fn see(&self, css: &str, text: &str) {
        self.wait_until(&format!("$({})?.innerText.includes({})", json!(css), json!(text))).await;
    }

    /// Tries until the element is there and takes the command.
    async fn on(&self, using: &str, selector: &str, command: &str, body: Value) {
        wait_for(&format!("{selector} takes a {command}"), async || {
            let found = self.call("/element", json!({"using": using, "value": selector})).await?;
            self.call(&format!("/element/{}/{command}", found[ELEMENT].as_str().unwrap()), body.clone()).await
        })
        .await;
    }

    pub async fn click(&self, css: &str) {
        self.on("css selector", css, "click", json!({})).await;
    }

    /// Clicks the button or link that says `label`.
    pub async fn press(&self, label: &str) {
        let path = format!("//*[self::button or self::a][normalize-space() = '{label}']");
        self.on("xpath", &path, "click", json!({})).await;
    }

    pub async fn keys(&self, css: &str, keys: &str) {
        self.on("css selector", css, "value", json!({ "text": keys })).await;
    }

    /// Types over a form field.
    pub async fn fill(&self, name: &str, text: &str) {
        self.keys(&format!("[name='{name}']"), &format!("{SELECT_ALL_AND_ERASE}{text}")).await;
    }

    /// A command of Chromium's own DevTools protocol.
    pub async fn devtools(&self, command: &str, params: Value) -> Value {
        self.call("/goog/cdp/execute", json!({"cmd": command, "params": params})).await.unwrap()
    }

    /// Uncaught exceptions, and what the content policy blocked.
    pub async fn complaints(&self) -> Vec<Value> {
        let log = self.call("/se/log", json!({"type": "browser"})).await.unwrap();
        log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network").cloned().collect()
    }
}
