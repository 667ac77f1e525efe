//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    ACCESS_CALLER Blocker "access.caller"
        "In mode `API` the identity that `migrate` signs in to the cluster as would have no access entry, or is not known."
        "Map it in aws-auth first, or give it an entry.",
    ACCESS_ENTRY_DIFFERS Blocker "access.entry-differs"
        "A principal has an access entry that is not what aws-auth says, or EKS would give it one at the first switch. It is never overwritten."
        "Correct one of the two, or accept the entry as it is.",
    ACCESS_ENTRY_STALE Warning "access.entry-stale"
        "An access entry is older than its IAM principal, so it was made for a namesake and lets no one in."
        "Delete the entry, and apply again.",
    ACCESS_NO_EQUIVALENT Warning "access.no-equivalent"
        "No access entry can say what this mapping says, so it stays in aws-auth."
        "Before mode `API`, change the mapping, or make an entry by hand.",
    ACCESS_NOT_MIGRATED Warning "access.not-migrated"
        "A mapping lets no one in today, so it gets no access entry."
        "Correct it, or remove it.",
    ACCESS_UNCOVERED Final "access.uncovered"
        "Mode `API` would end a mapping that no access entry covers."
        "Give it an entry, or remove it from aws-auth.",
    ACCESS_USERNAME_CHANGED Warning "access.username-changed"
        "An administrator's username is not allowed in an access entry, so EKS chooses one."
        "Update whatever looks for the old name in audit logs.",
    AWSAUTH_ARN_REWRITTEN Warning "awsauth.arn-rewritten"
        "An ARN in the plan has a path or names a session, so the form that matches is used."
        "Write that form in the plan.",
    AWSAUTH_CALLER Blocker "awsauth.caller"
        "The change removes or weakens the mapping of the identity that `migrate` signs in to the cluster as."
        "Run it as another administrator.",
    AWSAUTH_CALLER_UNKNOWN Blocker "awsauth.caller-unknown"
        "A mapping is removed or weakened, and there is no telling whether it is your own."
        "Make `kubectl auth whoami` work. If it shows no ARN, set `cluster.eks`.",
    AWSAUTH_DUPLICATE Warning "awsauth.duplicate"
        "Another entry for the same ARN overrides this one."
        "Keep one entry, with all the groups.",
    AWSAUTH_LAST_ADMIN Blocker "awsauth.last-admin"
        "No administrator would be left in aws-auth or the access entries."
        "Map another administrator first.",
    AWSAUTH_MISPLACED Warning "awsauth.misplaced"
        "A ConfigMap named aws-auth is outside kube-system, where nothing reads it."
        "Move its entries, and delete it.",
    AWSAUTH_MISSPELT Warning "awsauth.misspelt"
        "A key or field of aws-auth is ignored, and is nearly one that counts."
        "Correct it, if it should grant access.",
    AWSAUTH_NEVER_MATCHES Warning "awsauth.never-matches"
        "An entry has no ARN, or one that no caller can have."
        "Map the form that works, or remove it.",
    AWSAUTH_NODE_ROLE Blocker "awsauth.node-role"
        "The change removes or weakens a node role that nodes may be using, or that a group without nodes may need."
        "Remove those nodes and their group first.",
    AWSAUTH_NOT_EDITABLE Final "awsauth.not-editable"
        "The edited list would not read back as intended, as when entries share a YAML anchor."
        "Write it as a plain list.",
    AWSAUTH_OVERRIDDEN Blocker "awsauth.overridden"
        "The mapping has no effect: its principal has an access entry, or the cluster ignores aws-auth."
        "Change the access entry instead.",
    AWSAUTH_SUSPECT_NAME Warning "awsauth.suspect-name"
        "A username or group has an unknown placeholder, or looks like two joined lines."
        "Correct it.",
    AWSAUTH_UNREADABLE Final "awsauth.unreadable"
        "A key of aws-auth does not parse. It is never read as empty."
        "Correct the line that the finding names.",
    AWSAUTH_WEAKENED Blocker "awsauth.weakened"
        "An entry is replaced by one that lacks a group, or has another username."
        "Repeat in the plan what it should keep.",
}
