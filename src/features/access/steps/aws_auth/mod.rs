//! `awsAuth`: merges entries into kube-system/aws-auth. The feature's rules check for lockouts.

mod spec;

use async_trait::async_trait;
use serde_json::json;

use crate::clients::k8s::{Method, Query, Request, Right};
use crate::engine::{Context, Decision, Step, View};
use crate::features::access::aws_auth::diagnose::{diagnose, misplaced};
use crate::features::access::aws_auth::{AuthMap, ListName, Mapping, location};
use crate::features::access::entries;
use crate::features::access::rules::empty_config_map;
use crate::model::finding::{Checked, Finding};
use crate::model::object::FieldPath;
use crate::support::text::count;

pub use spec::Spec;

#[derive(Default)]
struct AwsAuth {
    wanted: Vec<Mapping>,
    unwanted: Vec<String>,
    lints: Vec<Finding>,
}

#[async_trait(?Send)]
impl Step for AwsAuth {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        let target = location();
        let view = cx.view.actual();
        let mut decision = Decision::done(self.summary());
        decision.claim(&target, self.claims());
        let live = view.get(&target).await?;
        let before = match AuthMap::read(live.as_deref()) {
            Ok(map) => map,
            Err(findings) => return Ok(Decision { findings, ..decision }),
        };
        let after = self.merged(cx.view, &before).await?;
        let data = after.data_since(&before);

        let mut content = live.as_ref().map_or_else(empty_config_map, |live| live.content());
        let is_changed = !data.is_empty();
        let patch = json!({"data": data});
        json_patch::merge(&mut content, &patch);
        decision.findings.extend(diagnose(&content));
        if view.is_preview() {
            decision.findings.extend(misplaced_copies(&view).await);
        }
        if !is_changed {
            return Ok(decision);
        }
        decision.findings.extend(entries::overridden(&view, &self.wanted).await);
        let request = match live {
            Some(_) => Request::new(Method::Merge, &target, patch, cx.manager()),
            None => Request::new(Method::Post, &target, content, cx.manager()),
        };
        let change = decision.collect_finding(view.propose(request, live.as_ref()).await)?;
        decision.changes.extend(change.flatten());
        Ok(decision)
    }

    /// Adding entries works without AWS, though it is checked better with it.
    fn calls_aws(&self) -> bool {
        !self.unwanted.is_empty()
    }

    fn rights(&self) -> Vec<Right> {
        ["create", "patch", "update", "delete"].map(|verb| Right::on(verb, &location())).into()
    }

    fn lints(&self) -> &[Finding] {
        &self.lints
    }
}

impl AwsAuth {
    /// Returns `actual` with this step's entries, except those that a later step has changed.
    async fn merged(&self, view: &View, actual: &AuthMap) -> Checked<AuthMap> {
        let mut rewound = None;
        if view.is_rewound(&location()) {
            rewound = AuthMap::read(view.get(&location()).await?.as_deref()).ok();
        }
        let is_ours =
            |arn: &str| rewound.as_ref().is_none_or(|map| map.lookup(arn) == actual.lookup(arn));
        let mut map = actual.clone();
        map.remove(&Vec::from_iter(
            self.unwanted.iter().map(String::as_str).filter(|arn| is_ours(arn)),
        ))?;
        map.put(self.wanted.iter().filter(|mapping| is_ours(&mapping.arn)))?;
        Ok(map)
    }

    fn claims(&self) -> Vec<FieldPath> {
        let removed =
            self.unwanted.iter().flat_map(|arn| ListName::ALL.map(|key| key.entry_path(arn)));
        self.wanted.iter().map(Mapping::path).chain(removed).collect()
    }

    fn summary(&self) -> String {
        let mapped = count(self.wanted.len(), "mapping");
        match (self.wanted.len(), self.unwanted.len()) {
            (_, 0) => format!("aws-auth has the step's {mapped}"),
            (0, _) => "aws-auth has none of the entries to remove".to_owned(),
            _ => format!("aws-auth has the step's {mapped}, and none of the entries to remove"),
        }
    }
}

/// Finds aws-auth in other namespaces. This is only advice, so a failed listing is ignored.
async fn misplaced_copies(view: &View) -> Vec<Finding> {
    let target = location();
    let all = view.list(&Query::new(&target.resource, None).metadata_only()).await;
    let all = all.unwrap_or_default();
    let namespaces =
        all.iter().filter(|it| it.name() == target.name).filter_map(|it| it.namespace());
    namespaces.filter(|name| Some(*name) != target.namespace.as_deref()).map(misplaced).collect()
}
