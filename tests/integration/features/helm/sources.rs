//! Charts from an archive, a repository and an OCI registry.

use serde_json::json;

use super::{beacon, release_status};
use crate::common::on_both_helms;
use crate::lab::registry;

on_both_helms! {
    fn every_kind_of_source_installs(helm) {
        let world = beacon(helm);
        world.helm("package ./chart").exits(0);
        let url = registry::publish("beacon", &[("1.0.0", std::fs::read(world.path("beacon-1.0.0.tgz")).unwrap())]);
        let oci = url.replace("http://", "oci://");
        let plan = |source: &str| world.plan(&format!("- {{id: adopt, helmAdopt: {{release: beacon, namespace: NS, {source}}}}}"));
        for source in [
            "chart: beacon-1.0.0.tgz".to_owned(),
            format!("chart: beacon, repo: '{url}', version: 1.0.0"),
            format!("chart: '{oci}/charts/beacon', version: 1.0.0, plainHttp: true"),
        ] {
            plan(&source).apply().exits(0).says("from chart beacon 1.0.0");
            assert_eq!(release_status(&world), Some(json!("deployed")));
            // Neither the plan nor the chart is needed to go back.
            std::fs::remove_file(world.path("plan.yaml")).unwrap();
            world.migrate("rollback test --yes --helm ./none").exits(0);
            assert_eq!(release_status(&world), None);
        }
        plan(&format!("chart: beacon, repo: '{url}'")).preview().exits(0).says("helm.version-unpinned");
        plan(&format!("chart: beacon, repo: '{url}', version: 9.9.9")).preview().exits(1).says("could not fetch the chart");
    }
}
