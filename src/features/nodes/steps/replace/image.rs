//! What the name of an AMI type says about an image.

/// The last minor version of Kubernetes for which EKS has Amazon Linux 2 images.
pub const LAST_WITH_AL2: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    AmazonLinux2,
    AmazonLinux2023,
    Bottlerocket,
    Windows,
}

impl Family {
    /// Returns `None` for a custom image.
    pub fn of(ami_type: &str) -> Option<Self> {
        match ami_type.split('_').next()? {
            "AL2" => Some(Self::AmazonLinux2),
            "AL2023" => Some(Self::AmazonLinux2023),
            "BOTTLEROCKET" => Some(Self::Bottlerocket),
            "WINDOWS" => Some(Self::Windows),
            _ => None,
        }
    }
}

/// Returns the Amazon Linux 2023 image for the same hardware, if this is one of Amazon Linux 2.
pub fn successor_of_al2(ami_type: &str) -> Option<&'static str> {
    match ami_type {
        "AL2_x86_64" => Some("AL2023_x86_64_STANDARD"),
        "AL2_x86_64_GPU" => Some("AL2023_x86_64_NVIDIA"),
        "AL2_ARM_64" => Some("AL2023_ARM_64_STANDARD"),
        _ => None,
    }
}

/// Returns the 34 of `1.34`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.strip_prefix("1.")?.parse().ok()
}
