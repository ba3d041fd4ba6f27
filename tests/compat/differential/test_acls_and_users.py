from tests.compat.differential.answers import error_codes
from tests.compat.differential.harness import Difference, scenario
from tests.support.security import ANY, DENY, LITERAL, MATCH, PREFIXED, acl, acl_filter, upsertion
from tinybroker_protocol.errors import ErrorCode
from tinybroker_protocol.messages.alter_user_scram_credentials_request import (
    AlterUserScramCredentialsRequest,
    ScramCredentialDeletion,
)
from tinybroker_protocol.messages.create_acls_request import CreateAclsRequest
from tinybroker_protocol.messages.delete_acls_request import DeleteAclsFilter, DeleteAclsRequest
from tinybroker_protocol.messages.describe_acls_request import DescribeAclsRequest
from tinybroker_protocol.messages.describe_user_scram_credentials_request import (
    DescribeUserScramCredentialsRequest,
    UserName,
)

INVALID = ErrorCode.INVALID_REQUEST


def several_acls(peer):
    """The principal that has them, and filters that each pick others."""
    user, name = peer.name("user"), peer.name("resource")
    peer.grant(
        acl("read", "topic", name, user=user),
        acl("write", "topic", name, user=user, host="10.0.0.1", permission_type=DENY),
        acl("read", "topic", "resou", user=user, resource_pattern_type=PREFIXED),
        acl("all", "topic", "*", user=user),
        acl("read", "group", name, user=user),
        acl("describe", user=user),
    )
    choices = [
        {"host_filter": "10.0.0.1"},
        {"permission_type": DENY},
        {"resource_type_filter": 3},
        {"resource_name_filter": name, "pattern_type_filter": PREFIXED},
        {"resource_name_filter": name, "pattern_type_filter": LITERAL},
        {"resource_name_filter": name, "pattern_type_filter": ANY},
        {"operation": 3},
        {"resource_name_filter": name, "pattern_type_filter": MATCH},
        {},
    ]
    return [{"principal_filter": f"User:{user}", **each} for each in choices]


@scenario(DescribeAclsRequest, secured=True)
def test_filters_pick_acls(peer):
    for fields in several_acls(peer):
        peer.check(acl_filter(**fields))


@scenario(DeleteAclsRequest, secured=True)
def test_each_filter_reports_what_it_deleted(peer):
    filters = [acl_filter(DeleteAclsFilter, **fields) for fields in several_acls(peer)]
    peer.check(DeleteAclsRequest(filters=filters[:3]))
    peer.check(DeleteAclsRequest(filters=filters))
    peer.check(DeleteAclsRequest(filters=filters))


@scenario(CreateAclsRequest, secured=True)
def test_good_acls_are_created_once_beside_bad_ones(peer):
    user = peer.name("user")
    good = acl("read", "topic", "orders", user=user)
    bad = [
        acl("read", "topic", "", user=user),
        acl("read", "cluster", "another", user=user),
        acl("read", "topic", "orders", principal="untyped"),
        acl("read", "topic", "orders", user=user, host="10.0.0.0/99"),
    ]
    peer.check(CreateAclsRequest(creations=[good, *bad, good]), INVALID, ordered=True)
    peer.check(CreateAclsRequest(creations=[good]))
    peer.check(acl_filter(principal_filter=f"User:{user}"), until=lambda r: r.resources)


@scenario(CreateAclsRequest, since=3, secured=True)
def test_the_terms_of_filters_make_no_acl(peer):
    codes = error_codes(peer.call(CreateAclsRequest(creations=[acl("any", user="other")])))
    peer.expect(
        Difference("filter-as-acl"), codes, ours={INVALID}, kafka={ErrorCode.UNKNOWN_SERVER_ERROR}
    )


@scenario(DescribeAclsRequest)
def test_without_an_authorizer_there_are_no_acls(peer):
    disabled = ErrorCode.SECURITY_DISABLED
    peer.check(acl_filter(), disabled)
    peer.check(CreateAclsRequest(creations=[acl("read")]), disabled)
    peer.check(DeleteAclsRequest(filters=[acl_filter(DeleteAclsFilter)]), disabled)


def describing(*users):
    return DescribeUserScramCredentialsRequest(users=[UserName(name=user) for user in users])


@scenario(DescribeUserScramCredentialsRequest)
def test_users_are_described_without_their_secrets(peer):
    user, twice, absent = map(peer.name, ("user", "twice", "absent"))
    for each in (upsertion(user), upsertion(user, "SCRAM-SHA-512", iterations=8192)):
        peer.check(AlterUserScramCredentialsRequest(upsertions=[each]))
    peer.check(describing(user), until=lambda r: len(r.results[0].credential_infos) == 2)
    peer.check(
        describing(user, twice, twice, absent),
        ErrorCode.DUPLICATE_RESOURCE,
        ErrorCode.RESOURCE_NOT_FOUND,
    )
    peer.check(describing(), view=lambda r: [each for each in r.results if each.user == user])


@scenario(AlterUserScramCredentialsRequest)
def test_each_user_is_altered_or_refused_by_itself(peer):
    user, twice = peer.name("user"), peer.name("twice")
    request = AlterUserScramCredentialsRequest(
        upsertions=[
            upsertion(user),
            upsertion(twice),
            upsertion(twice, "SCRAM-SHA-512"),
            upsertion(""),
            upsertion(peer.name("few"), iterations=4095),
            upsertion(peer.name("many"), iterations=16385),
        ],
        deletions=[
            ScramCredentialDeletion(name=peer.name("absent"), mechanism=1),
            ScramCredentialDeletion(name=peer.name("odd"), mechanism=0),
        ],
    )
    peer.check(
        request,
        ErrorCode.DUPLICATE_RESOURCE,
        ErrorCode.RESOURCE_NOT_FOUND,
        ErrorCode.UNACCEPTABLE_CREDENTIAL,
        ErrorCode.UNSUPPORTED_SASL_MECHANISM,
    )
    peer.check(
        AlterUserScramCredentialsRequest(
            deletions=[ScramCredentialDeletion(name=user, mechanism=1)]
        )
    )
    peer.check(
        describing(user), ErrorCode.RESOURCE_NOT_FOUND, until=lambda r: r.results[0].error_code
    )
