package topiccopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/ktier/ktier/job/topiccopy/internal/progress"
	"github.com/ktier/ktier/job/topiccopy/internal/settings"
	"github.com/ktier/ktier/job/topiccopy/internal/target"
)

// tieringKey comes before the settings that are refused without it.
const tieringKey = "remote.storage.enable"

// chooseSettings returns what the target is to have in the end, and what overrides that until then.
func (r *run) chooseSettings(ctx context.Context) (wanted, held settings.Values, defaults target.Topic) {
	unused := r.Topic
	if r.exists { // a name that starts like it is likely to be allowed too
		unused = fmt.Sprintf("%.240s.dry-run", r.Topic)
	}
	defaults = r.cluster.Defaults(ctx, unused)
	if r.source.Recorded != nil {
		wanted = settings.ForRestore(r.source.Configs, r.source.Recorded.Settings, defaults.Configs)
	} else {
		wanted = settings.ForReplay(r.source.Configs, defaults.Configs)
	}
	if r.changesSettings() && !r.onlyCreates() {
		held = settings.WhileCopying(wanted, defaults.Configs)
	}
	return wanted, held, defaults
}

// changesSettings reports whether a new target has other settings during the copy than after it.
func (r *run) changesSettings() bool { return r.source.Recorded != nil || r.KeepOffsets }

// createTarget creates the target unless it exists.
func (r *run) createTarget(ctx context.Context) error {
	if r.exists && (r.resumed || !r.changesSettings() || r.onlyCreates()) {
		return nil
	}
	wanted, held, defaults := r.chooseSettings(ctx)
	configs, created := wanted.With(held), false
	if !r.exists {
		partitions, err := r.newTargetsPartitions()
		if err != nil {
			return err
		}
		replicas := target.DefaultReplicas
		if r.source.Recorded != nil {
			if replicas, configs, err = r.fitToCluster(ctx, configs, defaults); err != nil {
				return err
			}
		}
		var t target.Topic
		if t, created, err = r.cluster.Create(ctx, r.Topic, partitions, replicas, configs); err != nil {
			return err
		}
		if r.target, r.exists = target.NewLimits(t), true; created {
			r.Log.Infof("created %s with %d partitions, a replication factor of %d, and %s", r.Topic, t.Partitions, t.Replicas, strings.Join(configs.Pairs(), " "))
		}
	}
	// A topic that is just as this run would create it was created by one, which may have been killed.
	whole := r.Append == "" && r.Partitions == "" && r.Shards == nil
	r.planned.HoldsSettings = whole && len(held) > 0 && (created || maps.Equal(r.target.Configs.With(configs), r.target.Configs))
	return nil
}

// fitToCluster returns the source's replication factor and settings, as far as the target's cluster takes them.
func (r *run) fitToCluster(ctx context.Context, configs settings.Values, defaults target.Topic) (replicas int, taken settings.Values, err error) {
	brokers, err := r.cluster.CountBrokers(ctx)
	if err != nil {
		return 0, nil, err
	}
	if replicas = min(r.source.Recorded.Replicas, brokers); replicas <= defaults.Replicas || r.cluster.Refusal(ctx, r.Topic, replicas, nil) != nil {
		replicas = target.DefaultReplicas
	}
	copies := max(replicas, defaults.Replicas)
	if copies > 0 && copies < r.source.Recorded.Replicas {
		r.Log.Warnf("%s had a replication factor of %d, and gets %d in this cluster", r.Topic, r.source.Recorded.Replicas, copies)
	}
	const inSync = "min.insync.replicas"
	if copies > 0 && configs.Number(inSync, 0) > int64(copies) {
		r.warnOfSetting(inSync, configs[inSync], errors.New("it has fewer replicas"))
		delete(configs, inSync)
	}
	if r.cluster.Refusal(ctx, r.Topic, replicas, configs) == nil {
		return replicas, configs, nil
	}
	taken = make(settings.Values)
	for _, key := range append([]string{tieringKey}, slices.Sorted(maps.Keys(configs))...) {
		value, wanted := configs[key]
		if delete(configs, key); !wanted {
			continue
		}
		if refusal := r.cluster.Refusal(ctx, r.Topic, replicas, taken.With(settings.Values{key: value})); refusal != nil {
			r.warnOfSetting(key, value, refusal)
		} else {
			taken[key] = value
		}
	}
	return replicas, taken, nil
}

func (r *run) warnOfSetting(key, value string, why error) {
	r.Log.Warnf("%s does not get its old %s=%s: %v", r.Topic, key, value, why)
}

// finishSettings gives a complete target the settings that were held back, but for a retention that
// would delete records at once. That is left to the user, as is any change to a topic of the user's own.
func (r *run) finishSettings(ctx context.Context) error {
	if !r.changesSettings() || r.onlyCreates() {
		return nil
	}
	wanted, held, defaults := r.chooseSettings(ctx)
	if r.source.Recorded == nil { // the rest are the same during a replay and after it
		maps.DeleteFunc(held, func(key, _ string) bool { return key != settings.Policy && key != settings.Compression })
	}
	final := defaults.Configs.With(wanted)
	r.settingsLeft = make(settings.Values)
	for key := range held {
		value, known := final[key]
		if _, exists := r.target.Configs[key]; !known || !exists {
			continue
		}
		_, explicit := wanted[key]
		change := kadm.AlterConfig{Op: kadm.DeleteConfig, Name: key}
		if explicit {
			change = kadm.AlterConfig{Op: kadm.SetConfig, Name: key, Value: &value}
		}
		switch differs := r.target.Configs[key] != value; {
		case differs && (!r.reached.HoldsSettings || r.wouldDelete(ctx, key, final)):
			r.settingsLeft[key] = value
		case r.reached.HoldsSettings && (differs || !explicit):
			if err := r.cluster.Alter(ctx, r.Topic, change); target.RefusesSetting(err) {
				r.warnOfSetting(key, value, err)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// wouldDelete reports whether one of these settings would, or might, soon delete a record of the target.
func (r *run) wouldDelete(ctx context.Context, key string, final settings.Values) bool {
	limit := final.Number(key, -1)
	if key != settings.RetentionMs && key != settings.RetentionBytes || limit < 0 || !final.HasPolicy("delete") {
		return false
	}
	if key == settings.RetentionBytes {
		return slices.ContainsFunc(r.reached.Partitions, func(part progress.Partition) bool { return part.Bytes > limit })
	}
	// Retention stops at the first segment that has a young record.
	var young kadm.ListedOffsets
	err := r.cluster.Retry(ctx, "searching "+r.Topic+" by time", func(ctx context.Context) (err error) {
		young, err = r.cluster.Admin.ListOffsetsAfterMilli(ctx, max(target.SoonDeleted(limit, time.Now().UnixMilli()), 0), r.Topic)
		return cmp.Or(err, young.Error())
	})
	return err != nil || slices.ContainsFunc(r.reached.Partitions, func(part progress.Partition) bool {
		first, found := young.Lookup(r.Topic, part.Partition)
		return part.Records > 0 && (!found || first.Offset != part.TargetStart)
	})
}
