//! > Of 2 shards, shard 1 is missing. The totals and rates lack those requests, and the server may have had a lighter load
//! > than was asked for. Merge again with every shard, or run them all again.
//!
//! **What it means.** The [merged run](many-machines.md#merging) covers only a part of the load.
//!
//! **What to do.** Merge again with every shard. If one is lost, run them all again.
//!
//! **Rule.**
//!
//! - A shard is missing, or was cut short. This is `invalid`.

use serde_json::json;

use crate::{Case, Code, Finding, Severity};

pub(crate) fn check(case: &Case) -> Option<Finding> {
    let merged = case.figures.run.merged.as_ref()?;
    let message = format!(
        "{} The totals and rates lack those requests, and the server may have had a lighter load than was asked for. Merge again with every shard, or run them all again.",
        merged.shortfall()?
    );
    let evidence = json!({
        "count": merged.count,
        "missing": merged.missing.clone(),
        "partial": merged.partial.clone(),
    });
    Some(Finding::warning(Code::MissingShard, message, evidence).with_severity(Severity::Invalid))
}
