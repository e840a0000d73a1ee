//! The settings of `watch` and `proxy`.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::LazyLock;

use tokentime_record::Nanos;

use crate::export::Export;
use crate::settings::{
    Content, Setting, Settings, Values, check_relations, find, positive_time, value, whole,
};
use crate::spec::{EngineSpec, Labels, Objectives};
use crate::{Result, RunSpec};

crate::settings! {
    pub struct ObserveOptions {
        /// Stop after this long [default: at Ctrl-C]
        duration: Option<Nanos> = positive_time();
        /// The port that clients connect to; 0 takes any that is free
        port: Option<u16> = whole("PORT", 0..=u16::MAX);
        /// Serve the last minute's figures and findings on this port, for Prometheus to scrape
        metrics_port: Option<u16> = whole("PORT", 0..=u16::MAX);
        /// The address to listen on. Whoever can reach it can use what is served [default: 127.0.0.1]
        host: Option<IpAddr> = value("ADDRESS", str::parse, IpAddr::to_string);
    }
    includes {
        export: Export;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Watch,
    Proxy,
}

pub struct ObserveSpec {
    pub way: Way,
    pub options: ObserveOptions,
    /// Only its URLs, keys, objectives, labels and folder are set.
    pub run: RunSpec,
}

impl Way {
    pub fn table(self) -> &'static [Setting] {
        static TABLES: LazyLock<[Vec<Setting>; 2]> = LazyLock::new(|| {
            let watch = "A server, or its page of metrics; give each server of a deployment. ROLE is prefill or decode";
            let mut watch = table("[ROLE=]URL", watch, &["api_key", "header"]);
            watch.retain(|setting| setting.name != "port");
            [
                watch,
                table(
                    "URL",
                    "The one server that requests are passed to",
                    &["metrics_url", "no_metrics"],
                ),
            ]
        });
        &TABLES[self as usize]
    }
}

fn table(value_name: &'static str, help: &str, own: &[&str]) -> Vec<Setting> {
    let url = Setting {
        name: "url",
        help: help.into(),
        value_name,
        content: Content::Url,
        ..RunSpec::table()[0].clone()
    };
    let names = ["out", "ca_cert", "insecure"].iter().chain(own);
    let of_runs = Vec::from_iter(names.filter_map(|name| find(RunSpec::table(), name)).cloned());
    [
        &[url],
        ObserveOptions::table(),
        &of_runs,
        Labels::table(),
        Objectives::table(),
        EngineSpec::table(),
    ]
    .concat()
}

impl ObserveSpec {
    pub fn read(way: Way, values: &Values) -> Result<Self> {
        check_relations(way.table(), values)?;
        let spec =
            Self { way, options: ObserveOptions::read(values)?, run: RunSpec::read(values)? };
        spec.run.objectives.check(&spec.run.objectives.slo)?;
        let fault = match (way, spec.run.url.len()) {
            (Way::Watch, 0) => "name the server to watch, such as http://127.0.0.1:8000",
            (Way::Proxy, 0 | 2..) => {
                "name the one server to pass requests to, such as http://127.0.0.1:8000"
            }
            (Way::Proxy, _) if spec.options.port.is_none() => {
                "give ‹port› the port that clients are to connect to"
            }
            _ => return Ok(spec),
        };
        Err(fault.into())
    }

    pub fn folder(&self) -> PathBuf {
        self.run.folder()
    }
}
