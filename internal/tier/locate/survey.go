package locate

import (
	"context"
	"errors"

	"github.com/ktier/ktier/internal/tier/leader"
	"github.com/ktier/ktier/remotereader"
)

// A Survey is all that the bucket says of one partition.
type Survey struct {
	// Entries are by start offset, and each has been described or has a Fault.
	Entries []*Entry

	// Lineage and Holes are what a reader with no broker would meet. They are
	// empty if the Finder has a Cluster.
	Lineage leader.Lineage
	Holes   []*HoleError
}

// Survey describes every segment of a partition, under any topic ID.
func (f *Finder) Survey(ctx context.Context, partition remotereader.Partition) (Survey, error) {
	c := f.newCatalog(partition)
	if f.Cluster != nil {
		entries, err := c.listAll(ctx, 0)
		if err == nil {
			err = c.describe(ctx, entries)
		}
		return Survey{Entries: entries}, err
	}
	p := f.Track(leader.Key{Topic: partition.Topic, Partition: partition.Index})
	defer p.Close()
	p.bucket = &bucketLog{catalog: c, stale: true}
	if err := p.confirm(ctx); err != nil {
		return Survey{}, err
	}
	survey := Survey{Entries: p.bucket.all, Lineage: p.View().Lineage}
	for offset := p.View().LogStart; ; {
		loc, err := Source{Partition: p}.Locate(ctx, offset)
		switch until, isHole := ResumeAt(err); {
		case err == nil:
			offset = loc.Until
		case isHole:
			survey.Holes, offset = append(survey.Holes, &HoleError{From: offset, Until: until, Cause: errors.Unwrap(err)}), until
		case errors.Is(err, ErrNotTiered):
			return survey, nil
		default:
			return Survey{}, err
		}
	}
}
