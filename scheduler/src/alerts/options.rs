//! The flags for alerts.

use std::path::PathBuf;

use url::Url;

#[derive(Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct AlertOptions {
    /// Where people open the console, for the links in alerts [default: from --advertise]
    #[arg(long, env = "BELFRY_CONSOLE_URL", value_name = "URL", help_heading = "Alerts")]
    pub console_url: Option<String>,
    /// The hosts that a webhook may post to unless an admin wrote it: HOST[:PORT] or *.DOMAIN[:PORT], with commas
    #[arg(long, env = "BELFRY_WEBHOOK_ALLOW", value_name = "HOSTS", value_delimiter = ',', help_heading = "Alerts")]
    pub webhook_allow: Vec<String>,
    /// The mail server: smtp://[USER@]HOST[:PORT][?tls=required|none], with STARTTLS, or smtps://[USER@]HOST[:PORT]
    #[arg(long, env = "BELFRY_SMTP_URL", hide_env_values = true, value_name = "URL", help_heading = "Alerts")]
    pub smtp_url: Option<String>,
    /// The sender of alert mail: ADDRESS or "NAME <ADDRESS>"
    #[arg(long, env = "BELFRY_SMTP_FROM", value_name = "ADDRESS", help_heading = "Alerts")]
    pub smtp_from: Option<String>,
    /// A file that holds the password of the user in --smtp-url, in place of BELFRY_SMTP_PASSWORD
    #[arg(long, env = "BELFRY_SMTP_PASSWORD_FILE", value_name = "FILE", help_heading = "Alerts")]
    pub smtp_password_file: Option<PathBuf>,
    /// Verify the mail server with the authorities in this PEM file, in place of the system's
    #[arg(long, env = "BELFRY_SMTP_CA", value_name = "FILE", help_heading = "Alerts")]
    pub smtp_ca: Option<PathBuf>,
}

impl AlertOptions {
    /// What the links in alerts start with.
    pub(super) fn console(&self, advertised: &str) -> Result<String, String> {
        let Some(given) = self.console_url.as_deref().filter(|given| !given.is_empty()) else {
            return Ok(if advertised.contains("://") { advertised.into() } else { format!("http://{advertised}") });
        };
        let is_plain = |url: &Url| {
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().or(url.query()).or(url.fragment()).is_none()
                && url.as_str().len() <= 200
        };
        let advice =
            "--console-url must be like https://belfry.example.com, with no user or query, in at most 200 bytes";
        Ok(Url::parse(given).ok().filter(is_plain).ok_or(advice)?.as_str().trim_end_matches('/').into())
    }
}
