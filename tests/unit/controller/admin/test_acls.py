"""Many ACLs at once, from the controller's batches to a node's decisions."""

from random import Random

from tests.support.rigs.controller import ControllerRig
from tests.support.security import acl, acl_filter
from tinybroker.config.acl_terms import AclOperation, PatternType, PermissionType, ResourceType
from tinybroker.controller.admin.acls import ACLS_PER_BATCH, create_acls, delete_acls
from tinybroker.metadata.image import Acl
from tinybroker.server.security.authorizer import Authorizer
from tinybroker_protocol.messages import CreateAclsRequest, DeleteAclsRequest
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsFilter

COUNT = 3 * ACLS_PER_BATCH
DELETE_ALL = DeleteAclsRequest(filters=[acl_filter(DeleteAclsFilter)])


def creation():
    """In it, as in the image, every denial comes after the right that it limits."""
    rights = [acl("read", "topic", f"t{n}") for n in range(COUNT)]
    denials = [
        acl("read", "topic", f"t{n}", permission_type=PermissionType.DENY) for n in range(COUNT)
    ]
    return CreateAclsRequest(creations=rights + denials)


def test_many_acls_take_several_batches_and_give_no_right_in_between():
    rig = ControllerRig()
    for operate, request, left in (
        (create_acls, creation(), 2 * COUNT),
        (delete_acls, DELETE_ALL, 0),
    ):
        for batch in operate(rig.context(), request):
            assert len(batch) <= ACLS_PER_BATCH
            rig.write(batch)
            denials = sum(each.permission_type == PermissionType.DENY for each in rig.image.acls)
            assert denials in (COUNT, len(rig.image.acls))
        assert len(rig.image.acls) == left


def test_operations_that_overlap_add_and_remove_each_acl_once():
    rig = ControllerRig()
    for operate, request in (create_acls, creation()), (delete_acls, DELETE_ALL):
        first, second = operate(rig.context(), request), operate(rig.context(), request)
        written = 0
        for batch in first:
            rig.write(batch)
            rig.write(other := next(second))
            written += len(batch) + len(other)
        assert written == 2 * COUNT


def test_an_authorizer_that_follows_changes_decides_as_a_fresh_one_does():
    random, present, following = Random(0), {}, Authorizer(True)
    kinds, names = (PatternType.LITERAL, PatternType.PREFIXED), ("a", "ab", "cd")
    read = AclOperation.READ
    candidates = [
        Acl(ResourceType.TOPIC, name, kind, user, "*", read, PermissionType.ALLOW)
        for name in names
        for kind in kinds
        for user in ("User:x", "User:y")
    ]
    for _ in range(300):
        changed = random.sample(candidates, 3)
        for each in changed:
            present.pop(each, None) if random.random() < 0.7 else present.setdefault(each)
        following.update(changed, present)
        (fresh := Authorizer(True)).update(present, present)
        for name in (*names, "abc", "cde"):
            asked = "User:x", "h", read, ResourceType.TOPIC, name
            assert following.allows(*asked) == fresh.allows(*asked)
