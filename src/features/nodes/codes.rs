//! The findings of this feature. `docs/findings.md` is generated from them.

crate::model::finding::declare_codes! {
    DRAIN_BARE_POD Blocker "drain.bare-pod"
        "Nothing would make this pod again after its eviction, or its Job would fail."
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
    DRAIN_CONFIG_MISSING Blocker "drain.config-missing"
        "A ConfigMap or a Secret that the pod started with is gone, so its replacement cannot start."
        "Make it again first.",
    DRAIN_CONFIG_UNCHECKED Warning "drain.config-unchecked"
        "This user may not list the ConfigMaps or Secrets that the evicted pods need."
        "Have someone who may run `migrate scan`.",
    DRAIN_DO_NOT_DISRUPT Blocker "drain.do-not-disrupt"
        "The pod has an annotation that asks autoscalers to leave it running."
        "Ask its owners, or accept that it is evicted.",
    DRAIN_FITS_NOWHERE Blocker "drain.fits-nowhere"
        "A pod's selector, affinity, spread, ports, tolerations or volumes rule out every node that remains."
        "Add a node that suits it, or loosen the constraint.",
    DRAIN_LOCAL_DATA Blocker "drain.local-data"
        "An evicted pod loses what is in its `emptyDir`, ephemeral or `hostPath` volumes."
        "Accept it if that is only scratch space.",
    DRAIN_NO_NODES Blocker "drain.no-nodes"
        "The selector matches no node, and the step has never run."
        "Check the labels."
        deferred_if |_, earlier| earlier.await_controllers(),
    DRAIN_NO_ROOM Blocker "drain.no-room"
        "The nodes that suit a pod have too little left for its requests."
        "Add capacity, or accept it if an autoscaler will.",
    DRAIN_RUNNING_JOB Warning "drain.running-job"
        "The drain waits for a Job's pod to finish."
        "Accept it to evict the pod instead.",
    DRAIN_SINGLE_REPLICA Blocker "drain.single-replica"
        "The workload has one replica, so it is down until the replacement is ready."
        "Scale it to two, set `surge: true`, or accept the gap.",
    DRAIN_TOLERATES_CORDON Blocker "drain.tolerates-cordon"
        "The pod tolerates a cordon, so its replacement could land on the same node."
        "Narrow its tolerations, or accept that it stays on the node.",
    NODES_ALREADY_REPLACED Blocker "nodes.already-replaced"
        "Another group was made to replace this one."
        "Roll that back, or replace that group instead.",
    NODES_ARCHITECTURE_CHANGES Blocker "nodes.architecture-changes"
        "The new nodes have another processor or operating system than the old."
        "Accept it once every image is built for them.",
    NODES_ATTACHMENT Warning "nodes.attachment"
        "The old Auto Scaling group has a load balancer, tag, hook, schedule or suspension that the new one lacks. The run pauses."
        "Add it to the new group, or accept going without.",
    NODES_DEGRADED Blocker "nodes.degraded"
        "The old group is not healthy, so EKS may refuse to shrink it."
        "Repair what AWS reports, or accept it.",
    NODES_DELETE_FAILED Final "nodes.delete-failed"
        "EKS could not delete the old group."
        "Remove what holds it, and apply again.",
    NODES_LEFT_BEHIND Blocker "nodes.left-behind"
        "A DaemonSet, or a workload with no pod at present, selects the old nodes and not the new."
        "Widen its selector in an earlier step.",
    NODES_METADATA_HOPS Blocker "nodes.metadata-hops"
        "Pods on the new nodes cannot reach the instance metadata, and lose the node's role."
        "Accept it once the pods that call AWS have roles of their own.",
    NODES_SETTINGS_DIFFER Blocker "nodes.settings-differ"
        "The new group exists with another image or version than the step now asks for."
        "Roll back, and apply again.",
    NODES_SHRUNK Blocker "nodes.shrunk"
        "Something has lowered the group's size while new nodes were due, as autoscalers do when launches fail."
        "Raise it again, roll back, or accept going on with fewer nodes.",
    NODES_TOO_MANY_TAGS Final "nodes.too-many-tags"
        "The new group would have more than 50 tags."
        "Take some off the old group.",
    NODES_TYPE_UNAVAILABLE Final "nodes.type-unavailable"
        "EC2 does not have an instance type in this region, or not as Spot."
        "Correct `instanceTypes`.",
    NODES_USER_DATA Blocker "nodes.user-data"
        "The new image would not run the launch template's user data, or that names the old group."
        "Name a `launchTemplateVersion` with other user data.",
    NODES_VERSION Blocker "nodes.version"
        "EKS creates no group at this Kubernetes version, or has no such image for it."
        "Set the `version` or the `amiType` that the finding names.",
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
    SPOT_MAX_PRICE Blocker "spot.max-price"
        "The group has a highest Spot price, which stays in force."
        "Clear it, or accept it.",
    SPOT_MIXED_SIZES Warning "spot.mixed-sizes"
        "The instance types differ in size, so the check for room assumes the smallest."
        "List types with the same CPU and memory.",
    SPOT_NAME_TAKEN Final "spot.name-taken"
        "A node group has the new group's name, and was not made to replace this one."
        "Choose another `newNodegroup`.",
    SPOT_NO_CAPACITY Final "spot.no-capacity"
        "AWS could not create the new group."
        "Roll back, fix AWS's reason, and apply again.",
    SPOT_NO_HANDLER Blocker "spot.no-termination-handler"
        "Nothing drains a self-managed node when AWS takes its Spot instance back."
        "Install a termination handler, or accept it if something else does that.",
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
    SPOT_SUSPENDED Final "spot.suspended"
        "The group has its `Launch` or `Terminate` process suspended."
        "Resume it.",
    SPOT_TYPES_DIFFER Warning "spot.types-differ"
        "The new group exists with other instance types, which cannot be changed."
        "Roll back and apply again, or replace it with a further group.",
    SPOT_WARM_POOL Blocker "spot.warm-pool"
        "The group has a warm pool, which does not go with Spot instances."
        "Delete the pool. For a managed group, accept it to go without.",
}
