SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA ccs;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE ccs.heads (
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint DEFAULT 0 NOT NULL,
    top bigint DEFAULT 0 NOT NULL,
    digest text DEFAULT ''::text NOT NULL,
    held text,
    purged bigint DEFAULT 0 NOT NULL,
    created_at double precision,
    ttl double precision,
    expires_at double precision,
    lease text,
    lease_holder text,
    lease_until double precision,
    unfinished boolean GENERATED ALWAYS AS ((held <> digest)) STORED
);
CREATE TABLE ccs.meta (
    name text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL
);
CREATE TABLE ccs.refused (
    seq bigint NOT NULL,
    id text NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    op text NOT NULL,
    code text NOT NULL,
    writer text NOT NULL,
    run text NOT NULL,
    at double precision NOT NULL,
    rested_on bigint,
    current_version bigint NOT NULL,
    kind text NOT NULL,
    digest text NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ccs.refused ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ccs.refused_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ccs.texts (
    seq bigint NOT NULL,
    id text NOT NULL,
    at double precision NOT NULL,
    size bigint NOT NULL,
    body text NOT NULL
);
ALTER TABLE ccs.texts ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ccs.texts_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ccs.trace (
    seq bigint NOT NULL,
    at double precision NOT NULL,
    kind text NOT NULL,
    agent text NOT NULL,
    run text NOT NULL,
    key text COLLATE pg_catalog."C",
    version bigint,
    rested_on bigint,
    detail text
);
ALTER TABLE ccs.trace ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME ccs.trace_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE ccs.versions (
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    op text NOT NULL,
    writer text NOT NULL,
    run text NOT NULL,
    at double precision NOT NULL,
    rested_on bigint,
    commit_id text NOT NULL,
    role text NOT NULL,
    superseded_by text,
    kind text NOT NULL,
    digest text NOT NULL,
    retried_at double precision,
    data bytea NOT NULL
);
CREATE TABLE ccs.views (
    session text NOT NULL COLLATE pg_catalog."C",
    agent text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    detail text NOT NULL,
    at double precision NOT NULL
);
INSERT INTO ccs.heads VALUES ('bytes', 1, 1, 'ee9dafae34b89d062ae86c898c10473f', NULL, 0, 1798211340.058113, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('json', 1, 1, 'a92569d27731c2443b4ab4b068e98d25', NULL, 0, 1798211340.058113, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('plan', 2, 2, 'beaf9e0fb5816debf77e1df21b860999', NULL, 0, 1798211340.058113, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('forgotten', 2, 2, '', NULL, 0, 1798211340.073986, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('purged', 2, 2, '', NULL, 2, 1798211340.078068, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('address/new', 1, 1, '5751ad88d10492faa2cdbc6ad277192c', NULL, 0, 1798211340.087995, 3000000000, 4798211340.088629, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('address/old', 2, 2, '37da730e6d7b5154aa47187f8ffcd200', NULL, 0, 1798211340.084724, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('leased', 0, 0, '', NULL, 0, NULL, NULL, NULL, 'ca2cc7c1ca8bf0e6', 'ana', 4798211340.091565, DEFAULT);
INSERT INTO ccs.heads VALUES ('rule', 1, 1, '66f40d323d54b1b1ed508641440c1c3c', NULL, 0, 1798211340.097589, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('ccs:pins/rule', 1, 1, '28147a411998bc56191fccce39da5643', NULL, 0, 1798211340.097589, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.heads VALUES ('ccs:folder/notes', 3, 3, '09645a0ad54f5c659926e4dc73e59453', 'ea14c569d4aca213ae5caa522f2ddeab', 0, 1798211340.116922, NULL, NULL, NULL, NULL, NULL, DEFAULT);
INSERT INTO ccs.meta VALUES ('format', '1');
INSERT INTO ccs.meta VALUES ('id', 'b95202ca329b040c');
INSERT INTO ccs.meta VALUES ('swept', '');
INSERT INTO ccs.meta VALUES ('texts erased', '1798211340.082918');
INSERT INTO ccs.refused OVERRIDING SYSTEM VALUE VALUES (1, 'd6e18149c62f55a8', 'plan', 'write', 'stale_view', 'ana', 'd0e4c7cf4b48d82c', 1798211340.071216, 1, 2, 'text', '71d5f23ad3fa8c2dc38fe633e676dad2', '\x726566757365640a');
INSERT INTO ccs.texts OVERRIDING SYSTEM VALUE VALUES (1, 'e6fc55385ce3f4cd', 1798211340.128527, 63, '[["Never deploy on Fridays."], ["Get on with it.", "Working."]]');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (1, 1798211340.056304, 'write', 'ana', 'd0e4c7cf4b48d82c', 'plan', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (2, 1798211340.0563111, 'write', 'ana', 'd0e4c7cf4b48d82c', 'bytes', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (3, 1798211340.0563145, 'write', 'ana', 'd0e4c7cf4b48d82c', 'json', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (4, 1798211340.0649157, 'read', 'cy', 'paused', 'plan', 1, NULL, NULL);
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (5, 1798211340.0657496, 'write', 'bob', '829058a725260daa', 'plan', 2, 1, '{"op":"append"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (6, 1798211340.0719838, 'refusal', 'ana', 'd0e4c7cf4b48d82c', 'plan', 2, 1, '{"code":"stale_view"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (7, 1798211340.0732775, 'write', 'ana', 'd0e4c7cf4b48d82c', 'forgotten', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (8, 1798211340.075571, 'forget', 'ana', 'd0e4c7cf4b48d82c', 'forgotten', 2, 1, '{"op":"forget"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (9, 1798211340.077558, 'write', 'ana', 'd0e4c7cf4b48d82c', 'purged', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (10, 1798211340.0794752, 'forget', 'ana', 'd0e4c7cf4b48d82c', 'purged', 2, 1, '{"op":"forget"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (11, 1798211340.0841947, 'write', 'ana', 'd0e4c7cf4b48d82c', 'address/old', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (12, 1798211340.0871675, 'write', 'ana', 'd0e4c7cf4b48d82c', 'address/new', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (13, 1798211340.0871737, 'write', 'ana', 'd0e4c7cf4b48d82c', 'address/old', 2, 1, '{"op":"supersede","role":"historical","superseded_by":"address/new"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (14, 1798211340.0920763, 'lease', 'ana', 'd0e4c7cf4b48d82c', 'leased', NULL, NULL, '{"ttl":3000000000.0}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (15, 1798211340.093228, 'model-call', 'eli', '8fc9b30ee951a4dd', NULL, NULL, NULL, '{"messages":2}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (16, 1798211340.0939476, 'compaction', 'eli', '8fc9b30ee951a4dd', NULL, NULL, NULL, '{"dropped":1,"left":2,"text":"e6fc55385ce3f4cd"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (17, 1798211340.0939572, 'model-call', 'eli', '8fc9b30ee951a4dd', NULL, NULL, NULL, '{"messages":2}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (18, 1798211340.0951693, 'read', 'dee', 'mid-turn', 'json', 1, NULL, NULL);
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (19, 1798211340.0962036, 'tool-call', 'dee', 'mid-turn', NULL, NULL, NULL, '{"tool":"read"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (20, 1798211340.096948, 'write', 'pin', 'afb40c12ef5bb32f', 'rule', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (21, 1798211340.0969532, 'write', 'pin', 'afb40c12ef5bb32f', 'ccs:pins/rule', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (22, 1798211340.101003, 'write', 'ana', 'd0e4c7cf4b48d82c', 'ccs:folder/notes', 1, NULL, '{"op":"write","blind":true}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (23, 1798211340.1201057, 'write', 'ana', 'd0e4c7cf4b48d82c', 'ccs:folder/notes', 2, 1, '{"op":"write"}');
INSERT INTO ccs.trace OVERRIDING SYSTEM VALUE VALUES (24, 1798211340.1263404, 'write', 'restore', '8d95e2ca1b2c4dca', 'ccs:folder/notes', 3, NULL, '{"op":"restore","blind":true,"forced":true}');
INSERT INTO ccs.versions VALUES ('plan', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.058113, NULL, '72f8a58700b10d1b', 'current', NULL, 'text', 'b35c3532efacef87d0a4c7e1d51431d5', NULL, '\x6f6e650a');
INSERT INTO ccs.versions VALUES ('bytes', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.058113, NULL, '72f8a58700b10d1b', 'current', NULL, 'bytes', 'ee9dafae34b89d062ae86c898c10473f', NULL, '\x00ff');
INSERT INTO ccs.versions VALUES ('json', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.058113, NULL, '72f8a58700b10d1b', 'current', NULL, 'json', 'a92569d27731c2443b4ab4b068e98d25', NULL, '\x7b22c3a9223a5b312c322e352c6e756c6c5d7d');
INSERT INTO ccs.versions VALUES ('plan', 2, 'append', 'bob', '829058a725260daa', 1798211340.066949, 1, 'd37b0eba7dc0a5dc', 'current', NULL, 'text', 'beaf9e0fb5816debf77e1df21b860999', NULL, '\x6f6e650a74776f0a');
INSERT INTO ccs.versions VALUES ('forgotten', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.073986, NULL, '30d2fe604a37deae', 'current', NULL, 'text', 'cb62cbab9ec2dc0d18f12c4fbadfc546', NULL, '\x77617320666f72676f7474656e');
INSERT INTO ccs.versions VALUES ('forgotten', 2, 'forget', 'ana', 'd0e4c7cf4b48d82c', 1798211340.07611, 1, 'bc06f0e50e5459ac', 'current', NULL, 'absent', '', NULL, '\x');
INSERT INTO ccs.versions VALUES ('purged', 2, 'forget', 'ana', 'd0e4c7cf4b48d82c', 1798211340.080033, 1, 'ddfc6bb761168573', 'current', NULL, 'absent', '', NULL, '\x');
INSERT INTO ccs.versions VALUES ('purged', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.078068, NULL, 'a60aaf30b670bfc0', 'current', NULL, 'purged', '', NULL, '\x');
INSERT INTO ccs.versions VALUES ('address/old', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.084724, NULL, 'aa7a4c93ff118aed', 'current', NULL, 'text', '37da730e6d7b5154aa47187f8ffcd200', NULL, '\x4f736c6f');
INSERT INTO ccs.versions VALUES ('address/new', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.087995, NULL, '4cef0f158b9cfd32', 'current', NULL, 'text', '5751ad88d10492faa2cdbc6ad277192c', NULL, '\x526f6d65');
INSERT INTO ccs.versions VALUES ('address/old', 2, 'supersede', 'ana', 'd0e4c7cf4b48d82c', 1798211340.087995, 1, '4cef0f158b9cfd32', 'historical', 'address/new', 'text', '37da730e6d7b5154aa47187f8ffcd200', NULL, '\x4f736c6f');
INSERT INTO ccs.versions VALUES ('rule', 1, 'write', 'pin', 'afb40c12ef5bb32f', 1798211340.097589, NULL, '0abbd3fd2de0c3e5', 'current', NULL, 'text', '66f40d323d54b1b1ed508641440c1c3c', NULL, '\x41736b206265666f726520796f752064656c65746520616e797468696e672e');
INSERT INTO ccs.versions VALUES ('ccs:pins/rule', 1, 'write', 'pin', 'afb40c12ef5bb32f', 1798211340.097589, NULL, '0abbd3fd2de0c3e5', 'current', NULL, 'json', '28147a411998bc56191fccce39da5643', NULL, '\x7b22616c77617973223a747275652c226167656e7473223a6e756c6c7d');
INSERT INTO ccs.versions VALUES ('ccs:folder/notes', 1, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.116922, NULL, '95f24176f2b27918', 'current', NULL, 'text', '09645a0ad54f5c659926e4dc73e59453', NULL, '\x6669727374');
INSERT INTO ccs.versions VALUES ('ccs:folder/notes', 2, 'write', 'ana', 'd0e4c7cf4b48d82c', 1798211340.121893, 1, 'cd8204fe6afe9b51', 'current', NULL, 'text', 'ea14c569d4aca213ae5caa522f2ddeab', NULL, '\x7365636f6e64');
INSERT INTO ccs.versions VALUES ('ccs:folder/notes', 3, 'restore', 'restore', '8d95e2ca1b2c4dca', 1798211340.127032, NULL, '6a26975beb266019', 'current', NULL, 'text', '09645a0ad54f5c659926e4dc73e59453', NULL, '\x6669727374');
INSERT INTO ccs.views VALUES ('paused', 'cy', 'plan', 1, '[true, false, false, 0, []]', 1798211340.064122);
INSERT INTO ccs.views VALUES ('mid-turn', 'deepending', 'json', 1, '[true, false, false, 0, []]', 1798211340.095624);
SELECT pg_catalog.setval('ccs.refused_seq_seq', 1, true);
SELECT pg_catalog.setval('ccs.texts_seq_seq', 1, true);
SELECT pg_catalog.setval('ccs.trace_seq_seq', 24, true);
ALTER TABLE ONLY ccs.heads
    ADD CONSTRAINT heads_pkey PRIMARY KEY (key);
ALTER TABLE ONLY ccs.meta
    ADD CONSTRAINT meta_pkey PRIMARY KEY (name);
ALTER TABLE ONLY ccs.refused
    ADD CONSTRAINT refused_id_key UNIQUE (id);
ALTER TABLE ONLY ccs.refused
    ADD CONSTRAINT refused_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY ccs.texts
    ADD CONSTRAINT texts_id_key UNIQUE (id);
ALTER TABLE ONLY ccs.texts
    ADD CONSTRAINT texts_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY ccs.trace
    ADD CONSTRAINT trace_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY ccs.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (key, version);
ALTER TABLE ONLY ccs.views
    ADD CONSTRAINT views_pkey PRIMARY KEY (session, agent, key);
CREATE INDEX heads_unfinished ON ccs.heads USING btree (key) WHERE unfinished;
CREATE INDEX refused_by_key ON ccs.refused USING btree (key);
CREATE INDEX views_by_key ON ccs.views USING btree (key, version);
