package cli

import (
	"strings"
	"testing"

	"github.com/ktier/ktier/consumer"
)

func TestAPlanMustHaveEveryNamedTopic(t *testing.T) {
	plan := consumer.Plan{Shards: []consumer.Shard{{Ranges: []consumer.Range{{Topic: "a"}}}, {Ranges: []consumer.Range{{Topic: "b"}}}}}
	for topics, want := range map[string]string{"a": "", "a,b": "", "a,c": `--topic names "c"`, "b,c": `--plan is for "a"`} {
		flags := readFlags{sourceFlags: sourceFlags{topics: strings.Split(topics, ",")}}
		if _, err := flags.shardOf(plan); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("--topic %s: got %v, want %q", topics, err, want)
		}
	}
}
