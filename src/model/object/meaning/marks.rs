//! Labels and annotations that only say what an object is, or which tool made it.

use crate::model::object::secret::LAST_APPLIED;
use crate::model::object::{FieldPath, Segment};

/// Whether this only marks the tool that wrote an object. Removing it does not lose a setting.
pub fn is_cosmetic(path: &FieldPath) -> bool {
    const LABELS: [&str; 5] = [
        "helm.sh/chart",
        "chart",
        "heritage",
        "app.kubernetes.io/version",
        "app.kubernetes.io/managed-by",
    ];
    const ANNOTATIONS: [&str; 6] = [
        LAST_APPLIED,
        "kubectl.kubernetes.io/restartedAt",
        "meta.helm.sh/release-name",
        "meta.helm.sh/release-namespace",
        "helm.sh/resource-policy",
        "eks-migrate/created-by",
    ];
    let [.., Segment::Field(map), Segment::Field(key)] = path.0.as_slice() else { return false };
    match map.as_str() {
        "labels" => LABELS.contains(&key.as_str()),
        "annotations" => {
            ANNOTATIONS.contains(&key.as_str())
                || (key.contains("checksum") && path.is_under(&["spec"]))
        }
        _ => false,
    }
}

/// Whether this label only says what its object is. It matters only if a selector uses it.
pub fn is_descriptive_label(path: &FieldPath) -> bool {
    const KEYS: [&str; 7] =
        ["app", "k8s-app", "k8s-addon", "name", "component", "release", "kubernetes.io/name"];
    let mut names = path.names().rev();
    let (Some(key), Some("labels")) = (names.next(), names.next()) else { return false };
    KEYS.contains(&key) || key.starts_with("app.kubernetes.io/")
}
