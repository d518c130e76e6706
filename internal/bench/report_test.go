//go:build linux

package bench

import (
	"fmt"
	"slices"
)

// A row is all the runs of one reader on one workload.
type row struct {
	workload *workload
	reader   string
	samples  []sample
}

type report struct {
	rows  []*row
	notes []string
}

func (r *report) find(w *workload, reader string) *row {
	if i := slices.IndexFunc(r.rows, func(row *row) bool { return row.workload == w && row.reader == reader }); i >= 0 {
		return r.rows[i]
	}
	return nil
}

func (r *report) add(w *workload, reader string, s sample) {
	found := r.find(w, reader)
	if found == nil {
		found = &row{workload: w, reader: reader}
		r.rows = append(r.rows, found)
	}
	found.samples = append(found.samples, s)
}

// versus returns a row's speed over that of the fastest of some others.
func (r *report) versus(of *row, others ...string) string {
	ratio := 0.0
	for _, name := range others {
		if other := r.find(of.workload, name); other != nil {
			if this := median(other.samples, seconds) / median(of.samples, seconds); ratio == 0 || this < ratio {
				ratio = this
			}
		}
	}
	if ratio == 0 {
		return ""
	}
	return fmt.Sprintf("%.2f", ratio)
}

// print writes a Markdown table of medians.
func (r *report) print() {
	fmt.Println("\n| Workload | Reader | MB/s | M records/s | × raw | × broker | × ktier | CPU s | Broker CPU s | Peak MiB | Requests | Downloaded ÷ log |")
	fmt.Println("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, row := range r.rows {
		w, took := row.workload, median(row.samples, seconds)
		fmt.Printf("| %s | %s | %.0f | %.2f | %s | %s | %s | %.1f | %.2f | %.0f | %.0f | %.3f |\n",
			w.topic, row.reader, float64(w.stored)/took/1e6, float64(w.records)/took/1e6,
			r.versus(row, rawDownload), r.versus(row, broker1, broker8), r.versus(row, ktier),
			median(row.samples, func(s sample) float64 { return s.cpu.Seconds() }),
			median(row.samples, func(s sample) float64 { return s.brokerCPU.Seconds() }),
			median(row.samples, peakMiB),
			median(row.samples, func(s sample) float64 { return float64(s.requests) }),
			median(row.samples, func(s sample) float64 { return float64(s.sent) / float64(w.stored) }))
	}
	for _, note := range r.notes {
		fmt.Println("\n" + note)
	}
}
