// Package bench measures keel beside its peers. It is a module of its own, so that
// they stay out of keel's go.mod, and it has only tests:
//
//	go test -C bench -run Report -report        # rewrite the tables and the chart
//	go test -C bench -run Report/cache -report  # one table
//	go test -C bench ./soak -soak               # the soak and its table
//	go test -C bench -run '^$' -bench Cost      # the cost rows, for profiling
//	go test -C bench ./...                      # all of it in miniature
//
// The results are in docs/performance.md.
package bench
