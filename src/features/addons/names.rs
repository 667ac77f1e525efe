//! Tells an object's add-on by its labels and its name, since EKS does not say what an add-on holds.

use wildmatch::WildMatch;

use crate::model::object::Object;

const LABELS: [&str; 5] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/name",
    "app.kubernetes.io/part-of",
    "eks.amazonaws.com/component",
    "k8s-app",
];

/// The add-ons whose objects go by other names than their own.
const ALIASES: [(&str, &[&str]); 4] = [
    ("aws-ebs-csi-driver", &["ebs-csi-*", "ebs-external-*", "ebs.csi.aws.com"]),
    ("coredns", &["kube-dns", "system:coredns"]),
    ("kube-proxy", &["kube-proxy-config", "eks:kube-proxy"]),
    (
        "vpc-cni",
        &[
            "aws-node",
            "aws-vpc-cni",
            "amazon-vpc-cni",
            "eniconfigs.crd.k8s.amazonaws.com",
            "*policyendpoints.networking.k8s.aws",
        ],
    ),
];

/// Returns the names that an object's add-on could have, the likeliest first.
pub fn candidates(object: &Object) -> impl Iterator<Item = &str> {
    let names = LABELS.into_iter().filter_map(|key| object.label(key)).chain([object.name()]);
    names.filter(|name| !name.is_empty()).map(|name| {
        let is_alias = |alias: &&str| WildMatch::new(alias).matches(name);
        let known = ALIASES.iter().find(|(_, aliases)| aliases.iter().any(is_alias));
        known.map_or(name, |(addon, _)| addon)
    })
}

/// Returns the one of `addons` that an object points to.
pub fn among<'a>(object: &Object, addons: &'a [String]) -> Option<&'a String> {
    candidates(object).find_map(|name| addons.iter().find(|addon| *addon == name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_object_points_to_its_add_on_by_a_label_before_its_name() {
        let addons = ["coredns", "vpc-cni", "aws-ebs-csi-driver", "watch", "fluent-bit"];
        let addons = addons.map(str::to_owned);
        for (name, labels, addon) in [
            ("aws-node", json!({}), Some("vpc-cni")),
            ("dns", json!({"k8s-app": "kube-dns"}), Some("coredns")),
            ("ebs-external-attacher-role", json!({}), Some("aws-ebs-csi-driver")),
            ("fluent-bit", json!({"app.kubernetes.io/instance": "watch"}), Some("watch")),
            ("aws-node-termination-handler", json!({}), None),
            ("aws-auth", json!({}), None),
        ] {
            let object = json!({"metadata": {"name": name, "labels": labels}}).into();
            assert_eq!(among(&object, &addons).map(String::as_str), addon, "{name}");
        }
    }
}
