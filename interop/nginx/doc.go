// Package nginx tests keel against a real nginx, which the tests start on
// loopback, reload, stop and kill. They run on Linux. Without nginx they are
// skipped, or fail if the environment has CI=true.
package nginx
