//! What a plan needs in order to run, learnt from a preview on each cluster that it is for.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::roles::Rules;
use crate::clients::aws::{BucketUrl, Grant};
use crate::clients::k8s::Eks;
use crate::engine::plan::{Body, Plan};
use crate::engine::{Preview, Runner, Verb};
use crate::error::Result;
use crate::model::object::Resource;

#[derive(Default)]
pub struct Requirements {
    pub plan: String,
    pub files: Vec<PathBuf>,
    /// Whether a step's fields or files hold anything that is masked.
    pub holds_secret: bool,
    pub rules: Rules,
    pub clusters: Vec<Eks>,
    /// The nodes that the plan empties.
    pub drained: BTreeSet<String>,
    grants: Vec<Grant>,
}

impl Requirements {
    pub async fn add(
        &mut self,
        (plan, runner): (&Plan, &Runner<'_>),
        preview: &Preview,
        node_roles: &[String],
    ) -> Result<()> {
        self.plan.clone_from(&plan.header.name.0);
        let mut rules = Rules::of(runner.rights(preview));
        for step in &plan.steps {
            self.files.extend(step.files.iter().cloned());
            self.holds_secret |= step.holds_secret;
            let Body::Run(body) = &step.body else { continue };
            // What needs no write now may need one in a later run.
            for document in body.declares() {
                rules.allow_writing(document.namespace.as_deref(), &document.body);
            }
        }
        let mut passing = Vec::new();
        for effect in preview.effects() {
            let target = &effect.target;
            for state in effect.before.iter().chain(&effect.after) {
                rules.allow_writing(target.namespace.as_deref(), state);
            }
            if target.resource == Resource::namespaces() && effect.verb() != Verb::Update {
                passing.push(target.name.as_str());
            } else if target.resource == Resource::nodes()
                && effect.after.as_ref().is_some_and(|node| node["spec"]["unschedulable"] == true)
            {
                self.drained.insert(target.name.clone());
            }
        }
        self.rules.absorb(rules, &passing)?;
        for grant in runner.iam_grants(preview, node_roles).await? {
            if !grant.is_empty() && !self.grants.contains(&grant) {
                self.grants.push(grant);
            }
        }
        Ok(())
    }

    /// Adds the statements for keeping the state in a bucket. `role` tells the partition.
    pub fn add_bucket(&mut self, BucketUrl { bucket, prefix }: &BucketUrl, role: Option<&str>) {
        let known = role.or(self.clusters.first().map(|eks| eks.arn.as_str()));
        let partition = known.and_then(|arn| arn.split(':').nth(1)).unwrap_or("aws");
        let (arn, keys) = (format!("arn:{partition}:s3:::{bucket}"), format!("{prefix}/*"));
        let keys = keys.trim_start_matches('/');
        self.grants.extend([
            Grant::on(
                &["s3:GetObject", "s3:PutObject", "s3:DeleteObject"],
                [format!("{arn}/{keys}")],
            ),
            // With a condition on the prefix, S3 would answer a read of a missing object with 403.
            Grant::on(&["s3:ListBucket"], [arn]),
        ]);
    }

    pub fn iam_policy(&self) -> Option<Value> {
        (!self.grants.is_empty())
            .then(|| json!({"Version": "2012-10-17", "Statement": self.grants}))
    }
}
