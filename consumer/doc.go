// Package consumer is a Kafka consumer that reads the tiered part of a topic
// straight from object storage, and the rest from the broker. It returns the
// records that a broker would, and falls back to the broker when storage fails.
//
// [NewClient] takes franz-go's options and a reader of the bucket: a layout, such
// as [github.com/ktier/ktier/remotereader/aiven], over a store, such as
// [github.com/ktier/ktier/remotereader/s3]. The [Client] is then used like a
// kgo.Client, with or without a group.
//
// For a backfill, add [Until] and range over [Client.Records]. To spread one
// over machines, use a group or a [Plan]; to resume one, [Client.Checkpoint].
// [Fallback] limits how much may go through the brokers, and [Client.Stats] and
// [OnSwitch] show what does. Before a long run, [Check] finds what would send it
// through the brokers. Package [github.com/ktier/ktier/consumer/metrics]
// publishes the stats through OpenTelemetry.
//
// # Errors
//
// Polls return franz-go's errors, and four more. None ends the client.
//
//   - [ErrDone]: a bounded client has delivered everything.
//   - [*StorageError]: storage failed and no broker made up for it. Nothing was
//     skipped, and the client keeps trying.
//   - [*LostError]: offsets were deleted before they were read. See [ReportLoss].
//   - [*UntilError]: the end time would leave out records that are stamped before it.
package consumer
