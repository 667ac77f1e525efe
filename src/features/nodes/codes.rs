//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    DRAIN_BARE_POD Blocker "drain.bare-pod"
        "No controller would make this pod again after its eviction."
        "Move its work elsewhere, or accept losing it.",
    DRAIN_BUDGET_EXHAUSTED Warning "drain.budget-exhausted"
        "A disruption budget allows no eviction at present."
        "The drain waits for it; repair the pods that are not ready.",
    DRAIN_BUDGET_NEVER Blocker "drain.budget-never"
        "A disruption budget allows no eviction even when every pod is ready."
        "Add a replica, or relax the budget.",
    DRAIN_BUDGET_OVERLAP Blocker "drain.budget-overlap"
        "Kubernetes refuses to evict a pod that two disruption budgets cover."
        "Narrow or delete one of them.",
    DRAIN_FITS_NOWHERE Blocker "drain.fits-nowhere"
        "A pod's selector, affinity, tolerations or volumes rule out every node that remains."
        "Add a node that suits it, or loosen the constraint.",
    DRAIN_LOCAL_DATA Blocker "drain.local-data"
        "An evicted pod loses what is in its `emptyDir` volumes."
        "Accept it if that is only scratch space.",
    DRAIN_NO_NODES Blocker "drain.no-nodes"
        "The selector matches no node, and the step has never run."
        "Check the labels."
        deferred_if |_, earlier| earlier.await_controllers(),
    DRAIN_NO_ROOM Blocker "drain.no-room"
        "The nodes that suit a pod have too little left for its requests."
        "Add capacity, or accept it if an autoscaler will.",
    DRAIN_SINGLE_REPLICA Blocker "drain.single-replica"
        "The workload has one replica, so it is down until the replacement is ready."
        "Scale it to two, or accept the gap.",
    DRAIN_TOLERATES_CORDON Blocker "drain.tolerates-cordon"
        "The pod tolerates a cordon, so its replacement could land on the same node."
        "Narrow its tolerations, or accept that it stays on the node.",
    SPOT_ALREADY_SPOT Blocker "spot.already-spot"
        "The node group runs on Spot already."
        "Accept it to move to other instance types.",
    SPOT_ARCHITECTURE Blocker "spot.architecture"
        "An instance type has another processor architecture than the group's image."
        "List types of the group's architecture.",
    SPOT_AWS_REPLACES Warning "spot.aws-replaces"
        "AWS replaces instances by itself, undrained, once purchase options change."
        "Leave the scale-in protection in place until the run ends.",
    SPOT_FEW_TYPES Warning "spot.few-types"
        "With few instance types, one shortage can take most of the nodes."
        "List more types of the same size.",
    SPOT_GROUP_MISSING Final "spot.group-missing"
        "The node group or Auto Scaling group does not exist."
        "Check the name, `cluster.eks` and the region.",
    SPOT_LAUNCH_TEMPLATE Final "spot.launch-template"
        "The group's launch settings rule the request out."
        "Follow the remedy shown; it names the setting.",
    SPOT_MANAGED_GROUP Blocker "spot.managed-group"
        "EKS owns this Auto Scaling group, and may revert the edit."
        "Use `strategy: replace`, or accept it and apply on a schedule.",
    SPOT_MIXED_SIZES Warning "spot.mixed-sizes"
        "The instance types are not the size of the present nodes, which the check for room assumes."
        "List types with the same CPU and memory.",
    SPOT_NAME_TAKEN Final "spot.name-taken"
        "A node group has the new group's name, and was not made to replace this one."
        "Choose another `newNodegroup`.",
    SPOT_NO_CAPACITY Final "spot.no-capacity"
        "AWS could not create the Spot group."
        "Roll back, fix AWS's reason, and apply again.",
    SPOT_NOT_A_NODE Blocker "spot.not-a-node"
        "An instance of the group is no node of this cluster, so it cannot be drained."
        "Check the group's name, or accept that it is terminated as it is.",
    SPOT_REFRESH_RUNNING Final "spot.refresh-running"
        "An instance refresh is replacing this group's instances."
        "Let it end, or cancel it.",
    SPOT_ROLE_UNMAPPED Blocker "spot.role-unmapped"
        "The node role left aws-auth when the old group was deleted."
        "Map it again at once.",
    SPOT_SHARED_ROLE Blocker "spot.shared-role"
        "Deleting the group makes EKS unmap a node role that other nodes may use."
        "Give those nodes a role of their own, or accept it if they have one.",
    SPOT_TYPES_DIFFER Warning "spot.types-differ"
        "The Spot group exists with other instance types, which cannot be changed."
        "Roll back and apply again, or convert it to a further group.",
}
