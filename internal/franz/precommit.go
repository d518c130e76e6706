package franz

import "context"

// WithPreCommit returns a context that has kgo call edit on a commit request before
// it is sent. attach is kgo.PreCommitFnContext or kgo.PreTxnCommitFnContext. Either
// alone would hide a function that the user attached to ctx, which here runs after edit.
func WithPreCommit[R any](ctx context.Context, attach func(context.Context, func(R) error) context.Context, edit func(R) error) context.Context {
	return preCommitContext[R]{ctx, attach(context.Background(), edit)}
}

type preCommitContext[R any] struct {
	context.Context
	ours context.Context // holds only our function, under kgo's private key
}

func (c preCommitContext[R]) Value(key any) any {
	inherited := c.Context.Value(key)
	ours, ok := c.ours.Value(key).(func(R) error)
	if !ok {
		return inherited
	}
	users, ok := inherited.(func(R) error)
	if !ok {
		return ours
	}
	return func(req R) error {
		if err := ours(req); err != nil {
			return err
		}
		return users(req)
	}
}
