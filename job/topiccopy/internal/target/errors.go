package target

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/ktier/ktier/job/topiccopy/internal/settings"
)

// StartAgainAdvice ends an error about a target that no run can finish.
const StartAgainAdvice = "delete the target, or choose another topiccopy.Options.Topic, and copy again"

// ExplainDenial adds the permission that was needed to an authorization failure.
func ExplainDenial(err error, permission string) error {
	if errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.TransactionalIDAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return fmt.Errorf("%w; the target's user needs %s", err, permission)
	}
	return err
}

// refusalSettings has the setting behind each way in which a broker refuses a batch. A builder
// checks for these first, so they mean that a setting has changed, that clocks differ, that the
// broker has put a large record in another codec, or that a stored batch hides an odd timestamp.
var refusalSettings = map[*kerr.Error]string{
	kerr.MessageTooLarge:    "max.message.bytes and compression.type",
	kerr.RecordListTooLarge: "segment.bytes",
	kerr.InvalidTimestamp:   settings.BeforeMax + " and " + settings.AfterMax,
	kerr.InvalidRecord:      "cleanup.policy",
}

// ExplainRefusal adds the setting or the permission behind a refusal of a batch.
func ExplainRefusal(err error, topic string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok && refusalSettings[code] != "" {
		err = fmt.Errorf("%w; see the %s of %s", err, refusalSettings[code], topic)
	}
	return ExplainDenial(err, "Write on the topic "+topic)
}
