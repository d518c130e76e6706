package realkafka

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

// A Resource is what an ACL is about. The name "*" stands for all of its kind.
type Resource func(*kadm.ACLBuilder) *kadm.ACLBuilder

// Topic is the resource of a topic.
func Topic(name string) Resource {
	return func(acl *kadm.ACLBuilder) *kadm.ACLBuilder { return acl.Topics(name) }
}

// Group is the resource of a consumer group.
func Group(name string) Resource {
	return func(acl *kadm.ACLBuilder) *kadm.ACLBuilder { return acl.Groups(name) }
}

// TransactionalID is the resource of a transactional producer.
func TransactionalID(name string) Resource {
	return func(acl *kadm.ACLBuilder) *kadm.ACLBuilder { return acl.TransactionalIDs(name) }
}

// Allow lets User perform op on r, and waits until the broker does so.
func (b *Broker) Allow(tb testing.TB, op kadm.ACLOperation, r Resource) {
	tb.Helper()
	b.createACL(tb, literalACL(op, r).Allow("User:"+b.User).AllowHosts("*"))
}

// Deny refuses User op on r whatever is allowed, and waits until the broker does so.
func (b *Broker) Deny(tb testing.TB, op kadm.ACLOperation, r Resource) {
	tb.Helper()
	b.createACL(tb, literalACL(op, r).Deny("User:"+b.User).DenyHosts("*"))
}

// Revoke undoes an Allow with the same arguments, and waits until the broker
// does so. Read implies Describe, so that goes too unless allowed by itself.
func (b *Broker) Revoke(tb testing.TB, op kadm.ACLOperation, r Resource) {
	tb.Helper()
	acl := literalACL(op, r).Allow("User:" + b.User).AllowHosts("*")
	results, err := b.Admin().DeleteACLs(tb.Context(), acl)
	deleted := 0
	for _, result := range results {
		err = errors.Join(err, result.Err)
		deleted += len(result.Deleted)
	}
	if err != nil || deleted == 0 {
		tb.Fatalf("revoking %v matched %d ACLs: %v", op, deleted, err)
	}
	b.waitACLs(tb, acl, 0)
}

func literalACL(op kadm.ACLOperation, r Resource) *kadm.ACLBuilder {
	return r(kadm.NewACLs()).Operations(op).ResourcePatternType(kadm.ACLPatternLiteral)
}

func (b *Broker) createACL(tb testing.TB, acl *kadm.ACLBuilder) {
	tb.Helper()
	results, err := b.Admin().CreateACLs(tb.Context(), acl)
	for _, result := range results {
		err = errors.Join(err, result.Err)
	}
	if err != nil {
		tb.Fatalf("creating an ACL: %v", err)
	}
	b.waitACLs(tb, acl, 1)
}

// waitACLs relies on DescribeACLs being answered by the broker's own
// authorizer, which trails the controller that acknowledged the change.
func (b *Broker) waitACLs(tb testing.TB, filter *kadm.ACLBuilder, want int) {
	tb.Helper()
	b.wait(tb, "apply an ACL change", func(ctx context.Context) error {
		results, err := b.Admin().DescribeACLs(ctx, filter)
		got := 0
		for _, result := range results {
			err = errors.Join(err, result.Err)
			got += len(result.Described)
		}
		if err == nil && got != want {
			return fmt.Errorf("%d ACLs match, want %d", got, want)
		}
		return err
	})
}
