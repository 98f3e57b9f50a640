//! The log of a long-running program. It goes to stderr.

use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// How much is logged.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

/// How a line is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct LogOptions {
    /// How much to log; trace includes Belfry's libraries
    #[arg(long, env = "BELFRY_LOG_LEVEL", value_name = "LEVEL", value_enum, ignore_case = true, default_value_t)]
    #[arg(help_heading = "Logging")]
    pub log_level: LogLevel,
    /// Lines for people, or one JSON object a line
    #[arg(long, env = "BELFRY_LOG_FORMAT", value_name = "FORMAT", value_enum, ignore_case = true, default_value_t)]
    #[arg(help_heading = "Logging")]
    pub log_format: LogFormat,
}

/// Libraries that narrate each connection and frame. Belfry reports their failures itself, once.
const LIBRARIES: [&str; 10] =
    ["axum", "etcd_client", "h2", "hyper", "lettre", "reqwest", "rustls", "tokio_postgres", "tonic", "tower"];

fn filter(level: LogLevel) -> Targets {
    let (own, libraries) = match level {
        LogLevel::Error => (LevelFilter::ERROR, LevelFilter::OFF),
        LogLevel::Warn => (LevelFilter::WARN, LevelFilter::OFF),
        LogLevel::Info => (LevelFilter::INFO, LevelFilter::OFF),
        LogLevel::Debug => (LevelFilter::DEBUG, LevelFilter::WARN),
        LogLevel::Trace => (LevelFilter::TRACE, LevelFilter::DEBUG),
    };
    Targets::new().with_default(own).with_targets(LIBRARIES.map(|library| (library, libraries)))
}

/// Starts logging. A program that already has a `tracing` subscriber keeps it.
pub fn init(options: &LogOptions) {
    init_without(options, &[]);
}

/// Like [`init`], leaving out the events of some `tracing` targets.
pub fn init_without(options: &LogOptions, targets: &[&'static str]) {
    let filter = filter(options.log_level).with_targets(targets.iter().map(|&target| (target, LevelFilter::OFF)));
    let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // Reporting a failed write on stderr would panic when stderr is what failed.
    let lines = fmt::layer().with_writer(stderr).log_internal_errors(false);
    let lines = match options.log_format {
        LogFormat::Text => lines.with_ansi(colour).with_target(options.log_level == LogLevel::Trace).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn libraries_are_quiet_until_trace() {
        assert!(filter(LogLevel::Debug).would_enable("belfry_agent::session", &Level::DEBUG));
        assert!(!filter(LogLevel::Debug).would_enable("hyper_util::client", &Level::DEBUG));
        assert!(filter(LogLevel::Trace).would_enable("hyper_util::client", &Level::DEBUG));
    }
}
