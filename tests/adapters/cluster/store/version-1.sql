-- A state file of format version 1. Every later release must open it, so never change it.
PRAGMA application_id = 1752195953;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE memories (
        cluster TEXT, number TEXT, ended_at REAL, body BLOB NOT NULL,
        PRIMARY KEY (cluster, number)
    );
INSERT INTO "memories" VALUES('a','101',NULL,CAST('{"number":"101","since":1800000000.014,"rows":[{"number":"101","native_id":"101_{}","state":"FINISHED","owner":"alice","outcome":"CANCELLED","submitted_at":1800000000.0,"finished_at":1800000000.031,"work_dir":"/w","stdout_pattern":"/w/out","stderr_pattern":"/w/out","array_id":"101","array_indices":{"spans":[[1,1,1]]},"array_max_running":2,"cluster":"a","observed_at":1800000000.036,"tags":["t"],"missing_since":1800000000.036},{"number":"101","native_id":"101_{}","state":"HELD","owner":"alice","submitted_at":1800000000.0,"work_dir":"/w","stdout_pattern":"/w/out","stderr_pattern":"/w/out","array_id":"101","array_indices":{"spans":[[2,3,1]]},"array_max_running":2,"cluster":"a","observed_at":1800000000.036,"tags":["t"]}],"observed_at":1800000000.035,"origin":{"marker":"a7a020959ffabc395a7576395b809136","owner":"alice","at":1800000000.014,"tags":["t"],"work_dir":"/w","stdout_pattern":"/w/out","stderr_pattern":"/w/out","indices":{"spans":[[1,3,1]]},"max_running":2},"cancels":[{"at":1800000000.031,"tasks":{"spans":[[1,1,1]]}}]}' AS BLOB));
CREATE TABLE submissions (
        viewer TEXT, key TEXT, status TEXT NOT NULL, expires_at REAL NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (viewer, key)
    );
INSERT INTO "submissions" VALUES('admin','k','ACCEPTED',1800604800.014,CAST('{"viewer":"admin","key":"k","fingerprint":"a08db6948868241595c5da79b27871bcf1fe1844feebcf3c4a22303e5ca5eec1","cluster":"a","origin":{"marker":"a7a020959ffabc395a7576395b809136","owner":"alice","at":1800000000.014,"tags":["t"],"work_dir":"/w","stdout_pattern":"/w/out","stderr_pattern":"/w/out","indices":{"spans":[[1,3,1]]},"max_running":2},"status":"ACCEPTED","sending_until":1800000005.015,"native_id":"101"}' AS BLOB));
CREATE INDEX submissions_by_status ON submissions (status);
CREATE INDEX memories_by_end ON memories (cluster, ended_at);
COMMIT;
