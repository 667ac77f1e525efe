"""Calls the lab's stand-in for AWS, which reads a signature's scope and checks no more of it."""

import http.client
import json
import os
import sys
from urllib.parse import urlencode, urlsplit

ROLES = "arn:aws:iam::111122223333:role"


def call(service: str, method: str, path: str, form: str | None = None) -> str:
    scope = f"bench/20260101/{os.environ['AWS_REGION']}/{service}/aws4_request"
    headers = {
        "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0",
        "Content-Type": "application/x-www-form-urlencoded",
    }
    connection = http.client.HTTPConnection(
        "127.0.0.1", urlsplit(os.environ["AWS_ENDPOINT_URL"]).port
    )
    connection.request(method, path, form, headers)
    reply = connection.getresponse()
    text = reply.read().decode()
    if reply.status >= 300:
        sys.exit(f"{service} answered {reply.status}: {text}")
    return text


def add_role(name: str) -> None:
    fields = {"Version": "2010-05-08", "RoleName": name, "AssumeRolePolicyDocument": "{}"}
    call("iam", "POST", "/", f"Action=CreateRole&{urlencode(fields)}")


def has_spot_policy(group: str) -> bool:
    form = f"Action=DescribeAutoScalingGroups&Version=2011-01-01&AutoScalingGroupNames.member.1={group}"
    return "MixedInstancesPolicy" in call("autoscaling", "POST", "/", form)


def listed(resource: str, field: str) -> list[str]:
    """Every page of one of the cluster's lists in EKS."""
    found: list[str] = []
    query = ""
    while True:
        page = json.loads(call("eks", "GET", f"/clusters/lab/{resource}{query}"))
        found += page[field]
        if not page.get("nextToken"):
            return found
        query = f"?{urlencode({'nextToken': page['nextToken']})}"
