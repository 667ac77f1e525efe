//! Whether an image will run a launch template's user data. No message quotes it, for its secrets.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::image::Family;
use crate::model::object::provenance::{EKSCTL_NODEGROUP, NODEGROUP_LABEL};

/// What Amazon Linux 2 had, and Amazon Linux 2023 lacks or no longer reads.
const ONLY_ON_AL2: [&str; 8] = [
    "/etc/eks/bootstrap.sh",
    "/etc/profile.d/bootstrap.sh",
    "/etc/eks/containerd/containerd-config.toml",
    "/etc/kubernetes/kubelet/kubelet-config.json",
    "/etc/sysconfig/kubelet",
    "KUBELET_EXTRA_ARGS",
    "amazon-linux-extras",
    "/etc/docker/daemon.json",
];

/// The lines of user data, without its comments.
pub struct UserData(String);

impl UserData {
    pub fn decode(encoded: &str) -> Self {
        let bytes = BASE64_STANDARD.decode(encoded.trim()).unwrap_or_else(|_| encoded.into());
        let text = String::from_utf8_lossy(&bytes);
        let is_comment = |line: &str| line.starts_with('#') && !line.starts_with("#!");
        Self(
            text.lines()
                .map(str::trim)
                .filter(|line| !is_comment(line))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }

    /// Says why an image of this family, which EKS sets up, would not run it as it was meant.
    pub fn objection(&self, family: Family) -> Option<String> {
        let lower = self.0.to_lowercase();
        let is_mime = lower.contains("multipart/mixed");
        let is_toml = !is_mime && (lower.contains("[settings") || lower.starts_with("settings."));
        let why = match family {
            _ if self.0.trim().is_empty() => return None,
            Family::Bottlerocket if !is_toml => "is not the TOML that Bottlerocket reads",
            Family::Windows if !lower.contains("<powershell>") => "is no PowerShell script",
            Family::Bottlerocket | Family::Windows => return None,
            _ if !is_mime => "is not the MIME multi-part archive that EKS adds its own to",
            Family::AmazonLinux2 if lower.contains("node.eks.aws") => {
                "has a NodeConfig, which Amazon Linux 2 ignores"
            }
            Family::AmazonLinux2 => return None,
            Family::AmazonLinux2023 if lower.contains("content-transfer-encoding: base64") => {
                "has an encoded part, which could not be checked for Amazon Linux 2023"
            }
            Family::AmazonLinux2023 => {
                let used = ONLY_ON_AL2.iter().find(|name| self.0.contains(**name))?;
                return Some(format!("uses {used}, which Amazon Linux 2023 does not have"));
            }
        };
        Some(why.to_owned())
    }

    /// Returns the label by which it would give new nodes the name of this group.
    pub fn label_naming(&self, group: &str) -> Option<&'static str> {
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        [EKSCTL_NODEGROUP, NODEGROUP_LABEL].into_iter().find(|label| {
            self.0.split(label).skip(1).any(|rest| {
                let value = rest.trim_start_matches(['=', ':', '"', '\'', ' ']);
                value.len() < rest.len() && value.split(|c| !is_in_name(c)).next() == Some(group)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str) -> UserData {
        UserData::decode(&BASE64_STANDARD.encode(text))
    }

    fn archive(part: &str) -> String {
        format!(
            "MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary=\"//\"\r\n\r\n--//\r\n{part}\r\n--//--"
        )
    }

    #[test]
    fn each_family_takes_only_its_own_kind() {
        use Family::{AmazonLinux2, AmazonLinux2023, Bottlerocket, Windows};
        let script = |line: &str| {
            archive(&format!("Content-Type: text/x-shellscript\n\n#!/bin/bash\n{line}"))
        };
        for (text, runs_on) in [
            (String::new(), &[AmazonLinux2, AmazonLinux2023, Bottlerocket, Windows][..]),
            (
                script("yum install -y htop\n# was: /etc/eks/bootstrap.sh"),
                &[AmazonLinux2, AmazonLinux2023],
            ),
            (script("sed -i s/a/b/ /etc/eks/bootstrap.sh"), &[AmazonLinux2]),
            (archive("Content-Transfer-Encoding: base64\n\nZWNobw=="), &[AmazonLinux2]),
            (
                archive("Content-Type: application/node.eks.aws\n\nkind: NodeConfig"),
                &[AmazonLinux2023],
            ),
            ("# ours\n[settings.kubernetes]\nmax-pods = 110".to_owned(), &[Bottlerocket]),
            ("<powershell>\nexit\n</powershell>".to_owned(), &[Windows]),
            ("#!/bin/bash\necho".to_owned(), &[]),
        ] {
            for family in [AmazonLinux2, AmazonLinux2023, Bottlerocket, Windows] {
                assert_eq!(
                    of(&text).objection(family).is_none(),
                    runs_on.contains(&family),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn only_the_whole_name_of_the_group_counts() {
        let naming = |text: &str| of(text).label_naming("web");
        assert_eq!(
            naming("--node-labels=a=b,eks.amazonaws.com/nodegroup=web,c=d"),
            Some(NODEGROUP_LABEL)
        );
        assert_eq!(naming("\"alpha.eksctl.io/nodegroup-name\" = \"web\""), Some(EKSCTL_NODEGROUP));
        assert_eq!(
            naming("eks.amazonaws.com/nodegroup=web-2 eks.amazonaws.com/nodegroup-image=web"),
            None
        );
    }
}
